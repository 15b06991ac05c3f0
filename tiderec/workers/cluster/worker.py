"""The worker's loop. It is the same code under librdkafka, in a Faust app and in the simulation."""

import logging
from collections.abc import Mapping
from contextlib import closing
from itertools import count
from typing import Any

from tiderec.schema import configuration
from tiderec.stream.kafka.transport import Group, Place
from tiderec.workers.cluster import bootstrap
from tiderec.workers.cluster.changelog import drop_others
from tiderec.workers.cluster.context import Context, Every, GoneError, Steps
from tiderec.workers.cluster.intake import Intake
from tiderec.workers.cluster.journal import Configured, append, append_events
from tiderec.workers.cluster.leader import Background, lead
from tiderec.workers.cluster.metadata import ClusterConfig
from tiderec.workers.cluster.output import Mender
from tiderec.workers.cluster.questions import Questions
from tiderec.workers.cluster.replica import Replica
from tiderec.workers.cluster.restore import restore
from tiderec.workers.cluster.stand_in import StandIn
from tiderec.workers.cluster.versions import Versions
from tiderec.workers.config_file import is_deliberate, note_of
from tiderec.workers.ticks import debounce_tick, next_tick, tick_to

_CLAIM_MS = 500  # between the claims of a worker that is restoring
_UNCLAIMED_MS = 4000  # after which a worker that is leaving takes it that no other will come
_SURVEY_MS = 5000  # between looks at the topics' partitions
_REPORT_MS = 1000
_COMPACTED_BYTES = 2**29  # rewriting a larger store would hold up the stream
_SPARE_MS = 60_000  # after which a worker with no partitions gives up those on its disk

log = logging.getLogger(__name__)


class Worker:
    def __init__(self, context: Context, overrides: Mapping[str, Any], group: Group, background: Background) -> None:
        self.context = context
        self._group = group
        self._background = background
        self.questions = Questions(context)
        self.replica: Replica | None = None  # while it is ready
        self._stand_ins: list[StandIn] = []  # the newest last
        self.intake: Intake | None = None
        self.detail = "starting"
        self._config: ClusterConfig | None = None
        self._mender: Mender | None = None
        self._versions: Versions | None = None
        self._partitions: frozenset[int] | None = None
        self._overrides = overrides  # until the cluster has been asked to take those that it lacks
        self._work: Steps[None] | None = self._join(overrides)

    @property
    def is_serving(self) -> bool:
        return bool(self.questions.replicas)

    def step(self) -> None:
        """Waits a moment, unless there is work to do, and then does a moment's work."""
        if self.replica or self._work is None or self._config is None:
            self.context.log.wait()
        if self._config is not None:
            partitions = self._group.poll(self._give_up_some, self._lose_all)
            if partitions != self._partitions:
                self._hand_over()
                self._partitions = partitions
                self._work = None if partitions is None else self._own(self._config, partitions)
        if self._versions:
            self._versions.step()
        self._turn()

    def _turn(self) -> None:
        self.context.log.poll()
        if self._mender:
            self._mender.step()
        self.questions.receive()
        if self._work is not None:
            next(self._work, None)
        self._drop([one for one in self._stand_ins if one.replica not in self.questions.replicas or not one.step()])
        self.questions.respond()

    def leave(self) -> Steps[None]:
        """Saves, leaves the group, and goes on answering for its users while other workers restore them."""
        context = self.context
        is_alone = self._config is None or len(self._partitions or ()) >= self._config.partitions
        if self.replica and self.intake:
            self._report(self.replica, self.intake)
        self._hand_over()
        context.log.flush()
        self._group.leave()
        left_ms = context.now_ms()
        while not is_alone and self.questions.holds_users:
            if context.now_ms() - max(left_ms, self.questions.claimed_ms) > _UNCLAIMED_MS:
                break
            context.log.wait()
            self._turn()
            yield
        self.abandon()
        if self._mender:
            self._mender.finish()
        if self._versions:
            self._versions.leave()
        context.log.flush()
        if context.compaction.is_owed and context.store.size < _COMPACTED_BYTES:
            context.compaction.run()

    def _give_up_some(self) -> None:
        self._hand_over()
        if self._mender:
            self._mender.begin()

    def _lose_all(self) -> None:
        self.abandon()
        self._give_up_some()

    def _hand_over(self) -> None:
        if replica := self.replica:
            if replica.is_dirty:
                replica.checkpoint()
            if replica in self.questions.replicas:
                taken = {one.reader for one in self._stand_ins}
                reader = next(name for number in count() if (name := f"stand-in {number}") not in taken)
                self._stand_ins.append(StandIn(self.context, replica, reader))
        self._end_work()

    def abandon(self) -> None:
        """Drops what has happened since the last checkpoint, lists that have not been sent included."""
        self._end_work()
        self._drop(self._stand_ins)
        self.questions.drop(self.questions.replicas)

    def _end_work(self) -> None:
        if self._work is not None:
            self._work.close()
        self._work = self._partitions = self.replica = self.intake = None
        self.questions.give_up()
        self.detail = "waiting for its partitions"

    def _drop(self, stand_ins: list[StandIn]) -> None:
        for one in list(stand_ins):
            self.questions.drop([one.replica])
            self._stand_ins.remove(one)
            one.close()

    def _join(self, overrides: Mapping[str, Any]) -> Steps[None]:
        self._config = yield from bootstrap.join(self.context, overrides)
        self._versions = Versions(self.context)
        self._mender = Mender(self.context)
        self.detail = "waiting for its partitions"

    def _own(self, config: ClusterConfig, assigned: frozenset[int]) -> Steps[None]:
        partitions = sorted(one for one in assigned if one < config.partitions)
        while True:
            self.replica = None
            self.intake = None
            self.detail = "restoring"
            log.info("restoring", extra={"partitions": partitions})
            replica = yield from self._restore(config, partitions)
            log.info(
                "ready with %d partitions",
                len(partitions),
                extra={"partitions": partitions, "position": replica.position},
            )
            try:
                yield from self._follow(config, replica)
            except GoneError as error:
                log.warning("fell behind", extra={"cause": str(error)})
                self.questions.drop([replica])

    def _restore(self, config: ClusterConfig, partitions: list[int]) -> Steps[Replica]:
        """Meanwhile the input goes on into the journal, as far as a stand-in can tell where it has got to."""
        stand_in = self._stand_ins[-1] if self._stand_ins else None
        if stand_in:
            intake = self.intake = Intake(self.context, config, stand_in.replica, self._survey(config), partitions)
        claiming = Every(self.context, _CLAIM_MS)
        self.questions.announce(partitions)
        with closing(restore(self.context, config, partitions)) as restoring:
            while True:
                if stand_in in self._stand_ins:
                    intake.step()
                if claiming.is_due():
                    self.questions.announce(partitions)
                try:
                    next(restoring)
                except StopIteration as end:
                    return end.value
                yield

    def _follow(self, config: ClusterConfig, replica: Replica) -> Steps[None]:
        """Follows the journal, a turn at a time.

        Each turn ends between applying and publishing, where `step` finds out whether the users are still ours.
        """
        context = self.context
        journal = replica.journal
        intake = self.intake = Intake(context, config, replica, self._survey(config), replica.owned)
        leading = lead(context, config, replica, self._background) if 0 in replica.owned else iter(())
        replica.watcher = context.watcher
        self.replica = replica
        self.detail = "ready"
        [journal_end] = context.log.ends([(context.topics.journal, 0)])
        report, survey, spare = (Every(context, ms) for ms in (_REPORT_MS, _SURVEY_MS, _SPARE_MS))
        while True:
            entries = journal.read(0)
            intake.step()  # travels while these are applied
            replica.apply(entries)
            if replica.owned:
                replica.make_due_lists(not intake.order.is_clear)
            if replica.position >= journal_end and replica not in self.questions.replicas:
                self.questions.take_over(replica)
            if replica.has_output:
                context.log.wake()
            yield
            replica.publish()
            self._ask_for_settings(replica)
            self._tick(replica, intake)
            next(leading, None)
            self._save_if_due(replica)
            if report.is_due():
                self._report(replica, intake)
            if survey.is_due() and (places := self._survey(config)) != list(intake.order.ends):
                intake = self.intake = Intake(context, config, replica, places, replica.owned)
            if not replica.owned and spare.is_due():
                yield from drop_others(context, config.partitions, ())

    def _ask_for_settings(self, replica: Replica) -> None:
        """Asks the cluster to take this worker's settings.

        It asks once in a run, so that two workers whose settings differ do not undo each other's for ever.
        """
        if self._overrides and replica.journal.is_at_end:
            current = replica.engine.settings
            wanted = configuration.resume(configuration.learned_under(current), self._overrides)
            wanted = replica.engine.unless_stale(wanted, is_deliberate(self._overrides, self.context.store))
            if changed := configuration.changes(current, wanted):
                append(self.context, Configured({name: new for name, (_, new) in changed.items()}))
                self.context.log.flush()
            if note := note_of(self._overrides):
                self.context.store.write(note)
            self._overrides = {}

    def _save_if_due(self, replica: Replica) -> None:
        context = self.context
        if replica.commits.is_due(replica.engine) or replica.guard.wants_checkpoint:
            replica.checkpoint()
            if context.compaction.is_due and context.store.size < _COMPACTED_BYTES:
                context.compaction.run()

    def _survey(self, config: ClusterConfig) -> list[Place]:
        """Every partition of the input."""
        context = self.context
        counts = {topic: context.log.partitions(topic, is_needed=False) for topic in context.settings.kafka.inputs}
        if missing := [topic for topic, count in counts.items() if not count]:
            log.warning("some input topics do not exist yet", extra={"topics": missing})
        counts[context.topics.events] = context.log.partitions(context.topics.events)
        bootstrap.check_partitions(context, config.partitions, counts[context.topics.events])
        return [(topic, partition) for topic, count in counts.items() for partition in range(count)]

    def _tick(self, replica: Replica, intake: Intake) -> None:
        """Moves the clock on to the wall clock, but only when no older events are waiting anywhere."""
        engine = replica.engine
        journal = replica.journal
        now = self.context.now_ms()
        if journal.is_at_end and not journal.awaited and replica.owned and not engine.has_due_lists:
            is_quiet = now - replica.heard_ms >= engine.settings.publish.debounce_seconds * 1000
            time = next_tick(engine, now, is_quiet) if intake.order.is_clear else debounce_tick(engine, is_quiet)
            if time is not None and time != replica.last_tick:
                replica.last_tick = time
                journal.awaited = append_events(self.context, [tick_to(engine, time)])

    def _report(self, replica: Replica, intake: Intake) -> None:
        marks = replica.progress.journal_state.marks
        if offsets := {place: marks[place].offset for place in intake.places if place in marks}:
            self._group.report(offsets)
