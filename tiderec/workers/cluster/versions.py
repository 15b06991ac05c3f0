"""Lets a release be deployed one worker at a time: each keeps to the oldest message version in its group."""

import logging

from tiderec.errors import ClusterError
from tiderec.workers.cluster.context import Context, Every
from tiderec.workers.cluster.metadata import ClusterMetadata, Member, enter, withdraw

_LOOK_MS = 60_000
_RENEW_MS = 600_000
_GONE_MS = 3 * _RENEW_MS  # after which a worker that has not renewed its entry is taken to have been killed

log = logging.getLogger(__name__)


class Versions:
    """Tells the others which version this worker reads, and sets the one that the context writes."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._looking = Every(context, _LOOK_MS)
        self._renewing = Every(context, _RENEW_MS)
        self._agree()
        self._enter()

    def step(self) -> None:
        if self._renewing.is_due():
            self._enter()
        if self._looking.is_due() and self._context.version < self._context.versions[-1]:
            self._agree()

    def leave(self) -> None:
        withdraw(self._context, Member, self._context.name)

    def _enter(self) -> None:
        context = self._context
        enter(context, Member(context.name, context.versions[-1], context.now_ms()))

    def _agree(self) -> None:
        context = self._context
        oldest = context.versions[-1]
        for member in ClusterMetadata.read(context).members:
            if member.seen_ms < context.now_ms() - _GONE_MS:
                withdraw(context, Member, member.name)
            else:
                oldest = min(oldest, member.version)
        if oldest not in context.versions:
            raise ClusterError(
                f"another worker reads messages only up to version {oldest}, and this tiderec writes none below "
                f"{context.versions[0]}; stop all workers before you start this one"
            )
        if oldest != context.version:
            log.info("the group's message version has changed", extra={"version": oldest})
        context.version = oldest
