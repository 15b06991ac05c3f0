"""Keeps a worker serving while its partitions change."""

from collections.abc import Collection

from tiderec.workers.cluster.changelog import Changelog
from tiderec.workers.cluster.context import Context, GoneError
from tiderec.workers.cluster.intake import Intake
from tiderec.workers.cluster.journal import Events
from tiderec.workers.cluster.questions import Questions
from tiderec.workers.cluster.replica import PROGRESS_KEY, Replica


class StandIn:
    """The replica that was saved last, which goes on following the journal in memory while the next is restored.

    It answers for the users who stay, and passes on questions about the others. It neither saves nor publishes, since
    the next replica goes over the same entries.
    """

    def __init__(self, context: Context, replica: Replica) -> None:
        self._context = context
        self.replica = replica
        self._saved_at = replica.position
        self._progress = context.store.get(PROGRESS_KEY)

    def step(self, intake: Intake, questions: Questions) -> bool:
        """Takes in events and answers questions for a moment. False if it can no longer stand in."""
        replica = self.replica
        if replica.guard.wants_checkpoint or not self._has_its_store(replica.owned):
            return False
        try:
            entries = replica.journal.read(0)
        except GoneError:
            return False
        intake.step(0)
        replica.apply([(offset, entry) for offset, entry in entries if isinstance(entry, Events)])
        replica.drop_output()
        questions.attend(replica, entries)
        return True

    def _has_its_store(self, partitions: Collection[int]) -> bool:
        """Whether the restore has left alone all that the replica may still read."""
        markers = (Changelog(self._context, partition).marker for partition in partitions)
        has_moved = any(marker and marker.journal_state.position > self._saved_at for marker in markers)
        return not has_moved and self._context.store.get(PROGRESS_KEY) == self._progress
