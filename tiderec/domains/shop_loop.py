"""The loop that takes a shop's events in, and lets its models observe each basket as it closes.

The shop's part and each observer are compiled apart, so that a further model costs only its own compilation.
"""

from collections.abc import Callable
from typing import Any

from tiderec.compiled.apart import ask_at, compile_apart, run_at
from tiderec.compiled.jit import inline, unchecked
from tiderec.compiled.numerics import i64
from tiderec.compiled.observers import Hook, compile_loop
from tiderec.state.baskets import EventCursor, next_closing
from tiderec.state.shop import ShopArrays


class ShopLoop:
    def __init__(self) -> None:
        self._loop: Callable[..., None] | None = None
        self._addresses: list[int] = []  # of the observers, and last of the shop's part

    def run(self, shop: ShopArrays, cursor: EventCursor, observers: list[tuple[Hook, Any]]) -> None:
        if self._loop is None:
            self._addresses = [compile_apart(hook, shop, 0, model) for hook, model in observers]
            self._addresses.append(compile_apart(next_closing, shop, cursor))
            self._loop = unchecked(compile_loop(_loop, (_observe,) * len(observers)))
        models = tuple(zip(self._addresses, [model for _, model in observers], strict=False))
        self._loop(shop, cursor, self._addresses[-1], models)


@inline
def _observe(shop: ShopArrays, epoch: int, observer: tuple[int, Any]) -> None:
    run_at(observer[0], (shop, epoch, observer[1]))


def _loop(observe: Hook) -> Callable[..., None]:
    def ingest(shop: ShopArrays, cursor: EventCursor, take_until_closing: int, models: tuple) -> None:
        while ask_at(take_until_closing, (shop, cursor)):
            observe(shop, i64(shop.state[0].epoch), models)

    return ingest
