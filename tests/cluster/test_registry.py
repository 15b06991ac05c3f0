"""Avro, Protobuf and JSON Schema, through a Schema Registry."""

import io
import json
from datetime import UTC, datetime
from decimal import Decimal

import fastavro
import pytest
from google.protobuf import descriptor_pool, message_factory, text_format, timestamp_pb2
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from tests.cluster.test_behaviour import purchases, started
from tests.kafka.services import SchemaRegistry
from tests.worlds import day
from tiderec.errors import ClusterError
from tiderec.schema.events import format_time

AVRO = {
    "type": "record",
    "name": "Order",
    "fields": [
        {"name": "type", "type": {"type": "enum", "name": "Kind", "symbols": ["PURCHASE"]}},
        {"name": "user", "type": "long"},
        {"name": "item", "type": "string"},
        {"name": "time", "type": {"type": "long", "logicalType": "timestamp-millis"}},
        {"name": "price", "type": {"type": "bytes", "logicalType": "decimal", "precision": 6, "scale": 2}},
        {"name": "quantity", "type": ["null", "int"]},
    ],
}
PROTO = text_format.Parse(
    """
    name: "shop.proto" package: "shop" syntax: "proto3" dependency: "google/protobuf/timestamp.proto"
    enum_type { name: "Kind" value { name: "PURCHASE" number: 0 } value { name: "ITEM" number: 1 } }
    message_type { name: "Other" }
    message_type {
        name: "Order"
        field { name: "type" number: 1 type: TYPE_ENUM type_name: ".shop.Kind" }
        field { name: "user" number: 2 type: TYPE_INT64 }
        field { name: "item" number: 3 type: TYPE_STRING }
        field { name: "time" number: 4 type: TYPE_MESSAGE type_name: ".google.protobuf.Timestamp" }
        field { name: "price" number: 5 type: TYPE_DOUBLE }
        field { name: "quantity" number: 6 type: TYPE_INT32 }
        field { name: "available" number: 7 type: TYPE_BOOL }
    }
    """,
    FileDescriptorProto(),
)
SCHEMAS = {10: ("AVRO", AVRO), 2: ("PROTOBUF", PROTO.SerializeToString()), 3: ("JSON", {"type": "object"})}
"""The id 10 is a newline, as a byte."""


def framed(schema_id, payload):
    return b"\0" + schema_id.to_bytes(4) + payload


def avro(item):
    time = datetime.fromtimestamp(day(1) / 1000, UTC)
    order = {"type": "PURCHASE", "user": 5, "item": item, "time": time, "price": Decimal("2.50"), "quantity": None}
    fastavro.schemaless_writer(written := io.BytesIO(), AVRO, order)
    return framed(10, written.getvalue())


def protobuf(item, **more):
    pool = descriptor_pool.DescriptorPool()
    pool.AddSerializedFile(timestamp_pb2.DESCRIPTOR.serialized_pb)
    pool.Add(PROTO)
    order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.Order"))
    second_message = b"\x02\x02"
    return framed(
        2,
        second_message
        + order(user=5, item=item, time={"seconds": day(1) // 1000}, price=2.5, **more).SerializeToString(),
    )


def json_schema(item):
    order = {"type": "purchase", "user": "5", "item": item, "time": day(1), "price": 2.5}
    return framed(3, json.dumps(order, indent=1).encode())


@pytest.fixture
def registry():
    with SchemaRegistry(SCHEMAS).running() as running:
        yield running


def reading(registry, password="secret", **overrides):
    return started("a", kafka__schema_registry=registry.url.replace("//", f"//me:{password}@"), **overrides)


def send(cluster, *bodies, topic=None):
    for body in bodies:
        cluster.partition((topic or cluster.topics.events, 0)).append(cluster.now, None, body)


def notices(cluster):
    return [json.loads(record.value) for record in cluster.records(cluster.topics.rejected)]


@pytest.mark.parametrize("topic", [None, "orders"])
def test_each_format_gives_the_same_purchase(registry, topic):
    cluster = reading(registry, kafka__inputs={"orders": {}})
    cluster.counts["orders"] = 1
    send(cluster, avro("a"), protobuf("p"), json_schema("j"), b'{"type": "view", "user": 5, "item": 1}', topic=topic)
    cluster.run(600 if topic else 0)
    cluster.settle()
    assert notices(cluster) == []
    held = [
        (one["item"], one["time"], one["price"], one["quantity"]) for one in cluster.owner("5").describe("5")["history"]
    ]
    assert held == [(item, format_time(day(1)), 2.5, 1) for item in "apj"]


def test_protobufs_false_is_not_sent_and_yet_withdraws_an_item(registry):
    cluster = reading(registry)
    send(cluster, protobuf("sold"), protobuf("kept", type="ITEM", available=True), protobuf("gone", type="ITEM"))
    cluster.settle()
    assert [cluster.owner("5").describe_item(item).available for item in ("sold", "kept", "gone")] == [
        True,
        True,
        False,
    ]


def test_without_a_registry_each_message_is_one_reject_that_names_the_setting():
    cluster = started("a")
    send(cluster, *map(avro, "abcdefghij"))
    cluster.settle()
    assert [one["reason"] for one in notices(cluster)] == ["no_registry"] * 10
    assert all(word in notices(cluster)[0]["message"] for word in ("Avro", "schema id 10", "kafka.schema_registry"))


def test_a_damaged_message_or_an_unknown_schema_costs_no_other(registry):
    cluster = reading(registry)
    send(cluster, avro("a")[:9], framed(2, b"\x02\x08"), framed(3, b"{"), framed(99, b"x"), avro("b"))
    cluster.settle()
    assert [one["reason"] for one in notices(cluster)] == ["bad_message"] * 3 + ["unknown_schema"]
    assert purchases(cluster) == {1}


def test_messages_wait_while_the_registry_is_down(registry):
    cluster, registry.status = reading(registry), 503
    send(cluster, avro("a"), protobuf("b"))
    cluster.run(100)
    assert purchases(cluster) == {0}
    registry.status = None
    cluster.settle()
    assert purchases(cluster) == {2} and notices(cluster) == []


def test_a_wrong_password_stops_the_worker_and_is_not_shown(registry):
    cluster = reading(registry, password="hunter2")
    send(cluster, avro("a"))
    with pytest.raises(ClusterError, match=r"status 401.*password") as raised:
        cluster.settle()
    assert "hunter2" not in str(raised.value) and notices(cluster) == []
