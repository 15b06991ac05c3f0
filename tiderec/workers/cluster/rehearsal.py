"""Compiles or loads a worker's kernels before it joins its group, since its users would wait for that later."""

from importlib import import_module
from typing import cast

import numpy as np

from tiderec.engine import Engine
from tiderec.engine.persons import none_remote
from tiderec.engine.routed import EVENT_ID
from tiderec.schema.batch import Batch
from tiderec.schema.configuration import build
from tiderec.schema.events import DAY_MS, Event
from tiderec.schema.settings import Settings
from tiderec.state.store import MemoryStore
from tiderec.stream.codec import encode
from tiderec.stream.kafka.transport import Log, Record
from tiderec.workers.cluster.context import Context
from tiderec.workers.cluster.inputs import Input
from tiderec.workers.cluster.journal import JournalState, Mark
from tiderec.workers.cluster.merge import merge
from tiderec.workers.cluster.metadata import ClusterConfig
from tiderec.workers.cluster.order import Order
from tiderec.workers.cluster.partitions import partitions_of
from tiderec.workers.rehearsal import rehearse


def rehearse_worker(settings: Settings) -> None:
    """Rehearses as a server does. Then it takes some events from messages to an engine, and reads their user back."""
    rehearse(Engine(settings, MemoryStore()))
    import_module("river.drift")  # which is slow to import, and which a fall in the hit rate calls for
    context = Context(build({"models.products": "top-pop"}), MemoryStore(), cast(Log, None))
    batch = _journalled(context, [Event(kind, DAY_MS, user="user", item="thing") for kind in ("purchase", "view")])
    engine = Engine(context.settings, context.store, publish=True)
    for events in (batch[:1], batch):  # the arrays of a single event have a layout of their own
        engine.apply(Batch.from_bytes(events.to_bytes()), lambda part: partitions_of(part, 1) > 0)
    routed = batch[engine.may_route(batch)]
    engine.count_routed({}, np.ones(1, EVENT_ID))
    engine.take_routed(routed, none_remote)
    engine.recall(routed)
    engine.add_sums(engine.sums[0])
    context.store.write(engine.changes())
    Engine(context.settings, context.store).recommend("user")


def _journalled(context: Context, events: list[Event]) -> Batch:
    place = (context.topics.events, 0)
    waiting = Input(context, ClusterConfig("", 0, 1, {}, False, 0), place[0], None, Mark(0))
    waiting.add([Record(place, offset, value=encode(event)) for offset, event in enumerate(events)])
    merged = merge({place: waiting}, Order(context, JournalState(), [place]))
    assert merged is not None
    return merged.batch
