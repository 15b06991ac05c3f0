"""Turns messages in a Schema Registry's wire format into JSON, with confluent-kafka's own deserializers.

Such a message is a zero byte, the id of its schema in four bytes, and then Avro, Protobuf or JSON.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import msgspec

from tiderec.errors import ClusterError, EventError, SettingsError

_ID = slice(1, 5)
_NAMES = {"AVRO": "Avro", "PROTOBUF": "Protobuf", "JSON": "JSON Schema"}
_BY_ID_ALONE = {"subject.name.strategy": lambda *_: None}  # the writer's schema is all that is needed
_TIMEOUT_SECONDS = 2.0
_NO_SUCH_SCHEMA = 40403


class RegistryDownError(Exception):
    """The registry cannot be asked now. That says nothing about the message, which must be read again later."""


def has_schema_id(body: bytes) -> bool:
    return len(body) >= _ID.stop and body[0] == 0


def to_json(url: str, body: bytes) -> bytes:
    """Raises `EventError` if the message is at fault, or if there is no `url` of a registry to ask."""
    if not url:
        raise EventError(
            f"the message is Avro, Protobuf or JSON Schema, with the schema id {int.from_bytes(body[_ID])}; "
            "set kafka.schema_registry to read it",
            "no_registry",
        )
    return registry_at(url).to_json(body)


class Registry:
    def __init__(self, url: str) -> None:
        try:
            from confluent_kafka.schema_registry import SchemaRegistryClient, avro, json_schema, protobuf
        except ImportError:
            raise SettingsError("kafka.schema_registry needs an extra: pip install 'tiderec[registry]'") from None
        options = {"url": url, "timeout": _TIMEOUT_SECONDS, "max.retries": 0}
        try:
            self._client = SchemaRegistryClient(options)
        except ValueError:
            raise SettingsError("kafka.schema_registry must begin with https:// or http://") from None
        # A client keeps each schema in the first form that it got, and Protobuf's are needed compiled.
        self._protobuf = partial(
            protobuf.ProtobufDeserializer, conf=_BY_ID_ALONE, schema_registry_client=SchemaRegistryClient(options)
        )
        self._message_readers: dict[tuple[int, ...], Callable[[bytes], Any]] = {}
        unvalidated = _BY_ID_ALONE | {"validate": False}  # events are checked by their own rules
        self._readers: dict[str, Callable[[bytes], Any]] = {
            "AVRO": avro.AvroDeserializer(self._client, conf=_BY_ID_ALONE),
            "JSON": json_schema.JSONDeserializer(None, schema_registry_client=self._client, conf=unvalidated),
            "PROTOBUF": self._read_protobuf,
        }

    def to_json(self, body: bytes) -> bytes:
        from confluent_kafka.schema_registry import SchemaRegistryError
        from httpx2 import HTTPError

        schema_id = int.from_bytes(body[_ID])
        kind = None
        try:
            kind = self._client.get_schema(schema_id).schema_type or "AVRO"
            return msgspec.json.encode(self._readers[kind](body))
        except HTTPError as error:
            raise RegistryDownError(f"no answer from kafka.schema_registry: {error}") from None
        except SchemaRegistryError as error:
            raise _explained(error, schema_id) from None
        except Exception as error:  # each format's library has errors of its own
            if kind is None:
                raise RegistryDownError(f"kafka.schema_registry gave no schema: {error!r}") from None
            cause = f"not {_NAMES.get(kind, kind)} of the schema {schema_id}: {str(error) or type(error).__name__}"
            raise EventError(cause, "bad_message") from None

    def _read_protobuf(self, body: bytes) -> dict[str, Any]:
        """Decodes a Protobuf message.

        Protobuf does not send a plain field that is zero. That is a value for an enum or a bool, and is put back.
        """
        from confluent_kafka.schema_registry import prefix_schema_id_deserializer
        from confluent_kafka.schema_registry.serde import SchemaId
        from google.protobuf.json_format import MessageToDict

        prefix_schema_id_deserializer(body, None, found := SchemaId("PROTOBUF"))
        which = (found.id or 0, *(found.message_indexes or ()))
        if which not in self._message_readers:
            self._message_readers[which] = self._protobuf(self._message_class(which[0], list(which[1:])))
        message = self._message_readers[which](body)
        zeros = {
            field.name: field.enum_type.values[0].name if field.enum_type else False
            for field in message.DESCRIPTOR.fields
            if field.type in (field.TYPE_ENUM, field.TYPE_BOOL) and not field.has_presence and not field.is_repeated
        }
        return zeros | MessageToDict(message, preserving_proto_field_name=True)

    def _message_class(self, schema_id: int, indexes: list[int]) -> Any:
        """The deserializer wants a generated class. It can build the descriptor of one, but only privately."""
        from google.protobuf.empty_pb2 import Empty
        from google.protobuf.message_factory import GetMessageClass

        builder: Any = self._protobuf(Empty)
        schema = self._protobuf.keywords["schema_registry_client"].get_schema(schema_id, fmt="serialized")
        file, pool = builder._get_parsed_schema(schema)
        return GetMessageClass(builder._get_message_desc(pool, pool.FindFileByName(file.name), indexes))


registry_at = cache(Registry)


def _explained(error: Any, schema_id: int) -> Exception:
    if error.error_code == _NO_SUCH_SCHEMA:
        return EventError(f"kafka.schema_registry has no schema {schema_id}", "unknown_schema")
    said = f"kafka.schema_registry answered with status {error.http_status_code} about the schema {schema_id}"
    if error.http_status_code in (401, 403, 404):
        return ClusterError(f"{said}; check its address, and the user and password in that")
    return RegistryDownError(said)
