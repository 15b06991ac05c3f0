"""Puts the questions that are waiting for the engine into one call."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import Any

_MOST_AT_ONCE = 64  # so that a write never waits long for its turn


class Waiting:
    """Gathers questions that wait for the engine, to answer them in one call.

    There is no timer: a call begins as soon as the engine is free, with whatever has gathered by then.
    """

    def __init__(self, lock: asyncio.Lock, answer: Callable[[Sequence[Any]], Awaitable[Sequence[Any]]]) -> None:
        """`answer` is called with the lock held, and gives a result for each question."""
        self._lock = lock
        self._answer = answer
        self._queue: deque[tuple[Any, asyncio.Future[Any]]] = deque()
        self._task: asyncio.Task[None] | None = None

    def ask(self, question: Any) -> asyncio.Future[Any]:
        loop = asyncio.get_running_loop()
        outcome = loop.create_future()
        self._queue.append((question, outcome))
        if self._task is None:
            self._task = loop.create_task(self._work_through())
        return outcome

    async def _work_through(self) -> None:
        try:
            while self._queue:
                async with self._lock:
                    await self._settle([self._queue.popleft() for _ in range(min(len(self._queue), _MOST_AT_ONCE))])
        finally:
            self._task = None

    async def _settle(self, group: list[tuple[Any, asyncio.Future[Any]]]) -> None:
        """Answers a group of questions.

        If a call fails, each of its questions is tried alone, so that only the one at fault gets the error.
        """
        try:
            results = await self._answer([question for question, _ in group])
        except Exception as error:
            if len(group) > 1:
                for one in group:
                    await self._settle([one])
            elif not group[0][1].done():
                group[0][1].set_exception(error)
            return
        for (_, outcome), result in zip(group, results, strict=True):
            if not outcome.done():  # its asker may have gone
                outcome.set_result(result)
