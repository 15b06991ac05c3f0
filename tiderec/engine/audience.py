"""Goes through the shoppers a few at a time, so that a driver can take events and questions in between."""

from collections.abc import Callable, Iterator
from itertools import islice

from tiderec.lists import Answer
from tiderec.schema.audience import Audience, AudienceRequest, Prospect
from tiderec.schema.events import Request

_USERS_PER_STEP = 128


class AudienceScan:
    """Goes through every shopper in steps, to find an audience.

    It holds the names of the users whose records are unsaved, and little more than the `k` best rows.
    """

    def __init__(
        self, wanted: AudienceRequest, users: Iterator[str], answer: Callable[[Request, list[str]], list[Answer]]
    ) -> None:
        self.audience = Audience(wanted.k)
        self._wanted = wanted
        self._users = users
        self._answer = answer

    def step(self) -> bool:
        """Scores the next few users. Returns False once everyone has been looked at, and `audience` is settled."""
        if not (users := list(islice(self._users, _USERS_PER_STEP))):
            self.audience.settle()
            return False
        rows = [
            Prospect(user, entry.id, entry.score, entry.reason, entry.title, entry.due_at)
            for user, (_, entries) in zip(users, self._answer(self._wanted.request, users), strict=True)
            for entry in entries
            if entry.score >= self._wanted.min_score
        ]
        self.audience.add(rows, len(rows))
        return True

    def finish(self) -> Audience:
        while self.step():
            pass
        return self.audience
