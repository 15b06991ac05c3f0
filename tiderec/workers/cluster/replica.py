"""An engine that follows the journal."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from itertools import groupby
from typing import cast

import msgspec
import numpy as np

from tiderec.engine import Engine
from tiderec.schema import configuration
from tiderec.schema.batch import Batch
from tiderec.schema.events import Event
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.state.routed import ITEM_SUM
from tiderec.state.store import BY_USER, SHARED, Changes, Source
from tiderec.stream.codec import Reject, encode
from tiderec.workers.cluster import blobs, changelog
from tiderec.workers.cluster.context import Context, GoneError, Steps, Watcher
from tiderec.workers.cluster.guard import NOT_THE_INPUT, Guard, Piece
from tiderec.workers.cluster.inbox import Inbox
from tiderec.workers.cluster.journal import (
    Configured,
    Entry,
    Events,
    Fitted,
    Journal,
    JournalState,
    Saved,
    Sums,
    Weights,
    append,
    append_events,
)
from tiderec.workers.cluster.metadata import ClusterConfig
from tiderec.workers.cluster.output import send_list, send_reject
from tiderec.workers.cluster.partitions import partitions_of
from tiderec.workers.commits import CommitPolicy

PROGRESS_KEY = SHARED + b"cluster"
_VERSIONS_A_MS = 1000
_ERASURE_SECONDS = 1.0  # between the checkpoints that erasures call for
_EVENTS_A_SHARING = 2048  # of a worker's own users, between the times that it sends its weights
_REST_MS = 1000  # at least, between rounds of lists while events are waiting
_REST_FACTOR = 9  # and so many times as long as the last round took
_NEVER = 2**62

log = logging.getLogger(__name__)


class Progress(msgspec.Struct):
    """Where the shared state stands. Offsets are those of the journal."""

    journal_state: JournalState = msgspec.field(default_factory=JournalState, name="ledger")
    erased_at: int = -1  # the latest erasure
    purge_at: int = -1  # snapshots up to here may hold someone who has been erased
    refit_at: dict[str, int] = {}  # by domain, the latest call for a refit that has not been met
    baseline: str = ""  # the name of the one that it follows from, in a cluster that has been upgraded
    events_until: int = 0  # the position after the latest events
    forgetting: tuple[int, int] | None = None  # a position, and the count of marks then: see `_forget_spent_ids`


def stored_progress(context: Context) -> Progress | None:
    stored = context.store.get(PROGRESS_KEY)
    return context.unpack(stored, Progress) if stored else None


def by_partition(changes: Changes, count: int) -> dict[int, Changes]:
    """The changes to users' records."""
    keys = [key for key in changes if key.startswith(BY_USER)]
    sorted_out: dict[int, Changes] = {partition: {} for partition in range(count)}
    for key, partition in zip(keys, partitions_of([key[2:].decode() for key in keys], count).tolist(), strict=True):
        sorted_out[partition][key] = changes[key]
    return sorted_out


class Replica:
    def __init__(
        self, context: Context, config: ClusterConfig, owned: Mapping[int, int], since: changelog.Marker | None = None
    ) -> None:
        """`owned` has the position that each of our partitions is at, and the shared state is at none before it.

        With `since`, the replica goes over the journal from that checkpoint again, for the sake of users who are
        behind the shared state. What it does to the shared state is then never saved.
        """
        self._context = context
        self.partition_count = config.partitions
        self.owned = owned
        self._is_rerun = bool(since)
        self._founded_with = configuration.with_learning(context.settings, config.settings)
        self._handovers: list[Event] = []
        self.guard = Guard(context.store, self._open_engine)
        self.progress = Progress(since.journal_state) if since else stored_progress(context) or Progress()
        self.journal = Journal(context, self.progress.journal_state)
        self.inbox = Inbox(context, self.guard, config.partitions, owned)
        self._owned_from = np.array([owned.get(partition, _NEVER) for partition in range(self.partition_count)])
        self._answers: list[Recommendations] = []  # and the other lists that events bring at once
        self._unpublished: list[Recommendations] = []
        self.is_dirty = self.has_erased = False  # since the last checkpoint
        self.commits = CommitPolicy(context.settings.kafka.checkpoint_seconds, now=lambda: context.now_ms() / 1000)
        self.heard_ms = context.now_ms()  # when an event other than a tick was last applied
        self.last_tick: int | None = None  # the time of the latest that we sent
        self.own_fit: tuple[str, bytes] | None = None  # its name, and what need not be downloaded
        self.watcher = Watcher()  # the context's, once it has been restored
        self._baskets: list[str] = []
        self._unshared_events = 0.0  # about how many of its users' events it has had since it sent its weights
        self._listed_ms = 0
        self._rest_ms = 0
        self._saved_at = self.position
        if since:
            self.guard.change("going back", lambda engine: engine.rewind(since.ids, since.merges, since.orders))

    def _open_engine(self, source: Source) -> Engine:
        share = len(self.owned) / self.partition_count
        engine = Engine(self._founded_with, source, publish=bool(self.owned), schedules_refits=False, share=share)
        engine.fires_timers = False
        engine.around_list = self._making_list
        engine.hand_over = self._handovers.append
        engine.pass_on = self._pass_on
        return engine

    def _pass_on(self, browsing: Iterator[Event]) -> None:
        if self.progress.journal_state.summed:  # else nothing has ever been routed
            self.inbox.moved_browsing.extend(browsing)

    @property
    def engine(self) -> Engine:
        """It is replaced after a failure, so do not keep it. Change it only through `guard`."""
        return self.guard.engine

    @property
    def position(self) -> int:
        return self.progress.journal_state.position

    def owns(self, user: str) -> bool:
        return self.partition_of(user) in self.owned

    def partition_of(self, user: str) -> int:
        """The partition of the person whom this id stands for."""
        return partitions_of([self.engine.sign_ins.resolve(user)], self.partition_count).item()

    def raise_version(self, version: int) -> None:
        self.engine.counters.version = max(self.engine.counters.version, version)

    def apply(self, entries: list[tuple[int, Entry]]) -> None:
        kinds = Events if self._is_rerun else Events | Sums | Weights | Fitted | Configured
        for _, group in groupby((pair for pair in entries if isinstance(pair[1], kinds)), self._run_of):
            offset, entry = (run := [*group])[0]
            if isinstance(entry, Fitted):
                self._adopt(offset, entry)
            elif isinstance(entry, Sums):
                self.is_dirty = True
                sums = np.frombuffer(entry.sums, ITEM_SUM)
                self.guard.change("adding sums", partial(Engine.add_sums, sums=sums), sums.nbytes)
            elif isinstance(entry, Weights):
                self._blend_in(entry)
            elif isinstance(entry, Configured):
                self.is_dirty = True
                self.guard.change("a change of settings", partial(_configure, entry))
                log.info("settings changed", extra={"settings": entry.settings, "position": offset})
            else:
                self._take_with_routed(cast(list[tuple[int, Events]], run))
        if not self._is_rerun:
            self._forget_spent_ids()

    def _blend_in(self, entry: Weights) -> None:
        """Takes in what another worker has learned, in proportion to its share of the users."""
        if share := len(set(entry.partitions) - set(self.owned)) / self.partition_count:
            self.is_dirty = True
            self.guard.change("averaging weights", lambda engine: engine.blend_in(entry.weights, share))

    def _forget_spent_ids(self) -> None:
        """Drops the ids of an erased person, once no partition can be rerun from before the erasure."""
        progress = self.progress
        if progress.forgetting is None and self.engine.sign_ins.has_doubts:
            progress.forgetting = progress.events_until, self.engine.sign_ins.count
        if progress.forgetting:
            position, count = progress.forgetting
            if all(progress.journal_state.saved.get(one, -1) >= position for one in range(self.partition_count)):
                self.guard.change("forgetting ids", lambda engine: engine.sign_ins.forget_spent(count))
                progress.forgetting = None
                progress.purge_at = self.position - 1
                self._note_erasure()

    def _note_erasure(self) -> None:
        """Has the bytes taken off our disk soon."""
        self.is_dirty = self.has_erased = True
        self.engine.unsaved += 1
        self.commits.seconds = min(self.commits.seconds, _ERASURE_SECONDS)

    def _run_of(self, pair: tuple[int, Entry]) -> int:
        """Returns a key that is the same for neighbouring entries of events, while the same partitions are ours."""
        offset, entry = pair
        return sum(start <= offset for start in self.owned.values()) if isinstance(entry, Events) else -1 - offset

    def _take_with_routed(self, run: list[tuple[int, Events]]) -> None:
        """Takes in some entries, and after each the events that are not in its batch."""
        first = 0
        for at, (offset, entry) in enumerate(run):
            if entry.counts or entry.recalled:
                self._take(run[first : at + 1])
                self.inbox.take(offset, entry, partial(self._set_aside, offset))
                self.is_dirty = True
                first = at + 1
        self._take(run[first:])

    def _take(self, run: list[tuple[int, Events]]) -> None:
        if count := sum(entry.rejected for _, entry in run):
            self.is_dirty = True
            self.guard.change("counting rejects", lambda engine: engine.count_rejected(count))
        if not (run := [pair for pair in run if pair[1].batch]):
            return
        pieces = [Piece(Batch.from_bytes(one.batch), one.batch, partial(self._set_aside, at)) for at, one in run]
        self.is_dirty = True
        is_remote = self._owned_from > run[0][0]
        self.raise_version(max(entry.stamp_ms for _, entry in run) * _VERSIONS_A_MS)
        erasures = len(self.engine.erasures)
        self._answers += self.guard.apply(pieces, lambda part: is_remote[partitions_of(part, self.partition_count)])
        for (offset, entry), piece in zip(run, pieces, strict=True):
            self._note(offset, entry, piece.batch)
        self.progress.events_until = run[-1][0] + 1
        if len(self.engine.erasures) > erasures:  # a sign-in that comes late can erase too
            self.progress.erased_at = run[-1][0]
            self._note_erasure()

    def _note(self, offset: int, entry: Events, batch: Batch) -> None:
        self._baskets += entry.baskets if self.owned and not self._is_rerun else ()
        counts = np.bincount(batch.rows["kind"], minlength=len(Kind))
        if counts[Kind.TICK] < len(batch) or entry.routed:
            self.heard_ms = self._context.now_ms()
        self._unshared_events += 0 if self._is_rerun else (len(batch) + sum(entry.counts.values())) * self.engine.share
        if counts[Kind.REFIT]:
            self.progress.refit_at = dict.fromkeys(self.engine.counters.domains, offset)
        self.watcher.applied(batch, entry.sent_ms, entry.counts)

    @contextmanager
    def _making_list(self, request: Event | None) -> Iterator[None]:
        """Catches an error in making a list. That changes no state, so nothing has to be undone."""
        try:
            yield
        except NOT_THE_INPUT:
            raise
        except Exception as error:
            if request:
                self._set_aside(self.position, request, 0, error)

    def _set_aside(self, offset: int, event: Event, index: int, error: Exception) -> None:
        log.error("an event has been set aside", exc_info=error, extra={"type": event.type, "position": offset})
        if self.owns(event.user or ""):
            reject = Reject(index, "failed", f"it raised {type(error).__name__} in a worker: {error}", encode(event))
            send_reject(self._context, (self._context.topics.journal, 0), offset, reject)
            self.watcher.rejected([reject])

    def make_due_lists(self, has_backlog: bool) -> None:
        """Makes the due lists all at once. In a backlog they would soon be superseded, so catching up comes first."""
        engine = self.engine
        now = self._context.now_ms()
        baskets = self._baskets
        self._baskets = []
        engine.hurry(has_backlog)
        if not has_backlog or not 0 <= now - self._listed_ms < self._rest_ms:
            self._unpublished += engine.due_lists(baskets)
            self.is_dirty |= engine.unsaved > 0
            self._listed_ms = self._context.now_ms()
            self._rest_ms = max(_REST_MS, _REST_FACTOR * (self._listed_ms - now))

    def _adopt(self, offset: int, entry: Fitted) -> None:
        progress = self.progress
        own = self.own_fit
        self.own_fit = None
        self.is_dirty = True
        try:
            is_ours = own is not None and own[0] == entry.blob.name
            result = own[1] if own and is_ours else b"".join(filter(None, blobs.download(self._context, entry.blob)))
        except GoneError:
            log.warning("a refit is no longer in Kafka; the model stays as it is until the next one")
        else:
            self.guard.change("a refit", lambda engine: engine.load_shared_refit(entry.family, result))
            log.info("refit adopted", extra={"feed": entry.family, "position": offset})
        if progress.erased_at >= entry.began:  # it learned from someone who has been erased since
            progress.refit_at[entry.family] = progress.erased_at
        elif progress.refit_at.get(entry.family, _NEVER) < entry.began:
            del progress.refit_at[entry.family]
            progress.purge_at = offset if progress.erased_at >= 0 else -1

    def publish(self) -> None:
        for one in self._answers:
            send_list(self._context, one, is_answer=True)
        for one in self._unpublished:
            send_list(self._context, one, is_answer=False)
        for event in self._handovers:
            append_events(self._context, [event])
        self._handovers.clear()
        self.inbox.pass_on()
        if self._unshared_events >= _EVENTS_A_SHARING:
            self._unshared_events = 0
            append(self._context, Weights(self.engine.own_weights(), list(self.owned)))
        self.watcher.published(self._answers + self._unpublished)
        self._answers = []
        self._unpublished = []

    def checkpoint(self) -> None:
        """Lists, then the changelog, then the store (see `changelog.save`), and last word of it in the journal."""
        context = self._context
        self.guard.close_baskets()  # a record may move to another worker, but an open basket cannot
        self.publish()
        self.inbox.send_sums(self.position)
        if self.position == self._saved_at:  # a marker covers these records already, so they must not precede lists
            context.log.flush()
        engine = self.engine
        changes = self.guard.changes()
        self._saved_at = self.position
        records = by_partition(changes, self.partition_count)
        ours = {partition: records[partition] for partition, start in self.owned.items() if start <= self.position}
        shared: Changes = {}
        if not self._is_rerun:
            shared = {key: value for key, value in changes.items() if key.startswith(SHARED)}
            shared[PROGRESS_KEY] = context.pack(self.progress)
        shared |= context.compaction.owe() if self.has_erased else {}
        counts = engine.id_count, engine.counters.version, engine.sign_ins.count, engine.arrivals.orders.count
        marker = changelog.Marker(self.progress.journal_state, *counts, self.inbox.windows)
        changelog.save(context, ours, marker, shared)
        self.guard.committed(changes if self._is_rerun else {})
        if ours:
            append(context, Saved(list(ours), self.position))
        self.is_dirty = False
        self.has_erased = False
        self.commits.seconds = context.settings.kafka.checkpoint_seconds
        self.commits.restart()

    def run_to(self, position: int) -> Steps[None]:
        """Applies the journal up to there, and saves. The replica is then spent."""
        while self.position < position:
            self.apply(self.journal.read(0.02, position))
            yield
            self.publish()
            if self.guard.wants_checkpoint:
                self.checkpoint()
        self.checkpoint()
        yield

    @property
    def has_output(self) -> bool:
        return any(self._output)

    @property
    def _output(self) -> tuple[list, ...]:
        return self._answers, self._unpublished, self._handovers, self.inbox.overtaken, self.inbox.moved_browsing

    def drop_output(self) -> None:
        """Forgets what it would have published."""
        for pending in (*self._output, self._baskets):
            pending.clear()


def _configure(entry: Configured, engine: Engine) -> None:
    learning = configuration.learned_under(engine.settings) | entry.settings
    engine.configure(configuration.with_learning(engine.settings, learning))
