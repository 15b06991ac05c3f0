"""Keeps a worker answering while its partitions change, and while it leaves."""

from tiderec.workers.cluster.context import Context, GoneError, Watcher
from tiderec.workers.cluster.finder import Finder
from tiderec.workers.cluster.journal import Events, Journal
from tiderec.workers.cluster.replica import Replica


class StandIn:
    """A replica that has been saved, and goes on following the journal in memory until its successors are ready.

    It reads the store as it was then, so a restore may do anything to the folder. It neither saves nor publishes,
    since its successors go over the same entries.
    """

    def __init__(self, context: Context, replica: Replica, reader: str) -> None:
        self._context = context
        self.replica = replica
        self.reader = reader
        self._store = context.store.frozen()
        replica.guard.read_from(self._store)
        replica.journal = Journal(context, replica.progress.journal_state, reader)
        replica.inbox.finder = Finder(context, f"{reader} routed")
        replica.watcher = Watcher()

    def step(self) -> bool:
        """Applies what has come. False if it can no longer stand in."""
        replica = self.replica
        try:
            entries = replica.journal.read(0)
        except GoneError:
            return False
        replica.apply([(offset, entry) for offset, entry in entries if isinstance(entry, Events)])
        replica.drop_output()
        return not replica.guard.wants_checkpoint

    def close(self) -> None:
        self._context.log.reader(self.reader).assign({})
        self.replica.inbox.finder.close()
        self._store.close()
