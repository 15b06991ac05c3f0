"""Every price that is learned is in one currency. Any other is converted by its rate, or left out."""

import logging
from collections.abc import Callable

import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.schema.batch import Batch, currency_code
from tiderec.schema.fields import RANGES
from tiderec.schema.kinds import Kind
from tiderec.schema.settings import Currency
from tiderec.state.columns import ColumnStore

_STATE = np.dtype(
    [
        ("base", "<u2"),  # as the events have shown it, for when the settings name none
        ("has_unnamed", "?"),  # whether a purchase has had a price with no currency
    ]
)
_SAME_PRICE = 1.25  # the most that two prices of one item may differ by, to show that they are in one currency

log = logging.getLogger(__name__)


class Currencies:
    """A price that names no currency is in the base."""

    def __init__(self, columns: ColumnStore, settings: Currency) -> None:
        self._state = columns.column("currency", _STATE, length=1)
        self._left_out = columns.column("currency.left-out", np.int64, length=2**16)  # prices, by currency
        self._given_base = int(settings.base or "0", 36)
        self._rates = {int(code, 36): rate for code, rate in settings.rates.items()}

    @property
    def base(self) -> int:
        return self._given_base or self._state.data["base"].item(0)

    def left_out(self) -> dict[str, int]:
        counts = self._left_out.data
        return {currency_code(number) or "": counts.item(number) for number in np.flatnonzero(counts).tolist()}

    def suggest(self, currency: int) -> None:
        """Takes a log's commonest currency for the base, unless other prices have come first."""
        if not self.base and not self._state.data["has_unnamed"][0]:
            self._state.data["base"] = currency

    def consider(self, event: Batch, price_of: Callable[[str], float | None]) -> None:
        """While there is no base, takes this one event's currency for it, if nothing speaks against that."""
        row = event.rows[0]
        if row["kind"] == Kind.ITEM and not event.detail(0).store:
            is_base = True
        elif known := price_of(event.read(0, "object")):
            is_base = known / _SAME_PRICE <= row["price"] <= known * _SAME_PRICE
        else:
            is_base = not self._state.data["has_unnamed"][0]
        self._state.data["base"] = row["currency"] * is_base

    def next_to_consider(self, batch: Batch) -> int | None:
        """The place of the first event that might settle the base."""
        if self.base or not (is_named := _is_named(batch.rows)).any():
            return None
        return int(is_named.argmax())

    def would_learn_from(self, batch: Batch) -> Array:
        """Marks the events whose prices might have a say in what the base is."""
        is_telling = _is_named(batch.rows) if self._state.data["has_unnamed"][0] else batch.rows["price"] > 0
        return is_telling & (not self.base)

    def converted(self, batch: Batch) -> Batch:
        rows = batch.rows
        is_named = _is_named(rows)
        if not self.base and ((rows["price"] > 0) & ~is_named & (rows["kind"] == Kind.PURCHASE.value)).any():
            self._state.data["has_unnamed"] = True
        if not (is_foreign := is_named & (rows["currency"] != self.base)).any():
            return batch
        rows = rows.copy()
        for currency in np.unique(rows["currency"][is_foreign]).tolist():
            places = np.flatnonzero(is_foreign & (rows["currency"] == currency))
            rate = self._rates.get(currency, np.nan)
            rows["price"][places] = np.minimum(rows["price"][places] * np.float64(rate), RANGES["price"][1])
            if currency not in self._rates:
                self._leave_out(currency, len(places))
        return Batch(rows, batch.text)

    def _leave_out(self, currency: int, count: int) -> None:
        if not self._left_out.data[currency]:
            code = currency_code(currency)
            log.warning(
                "Prices in %s are left out. Set currency.base, and a rate for %s in currency.rates.", code, code
            )
        self._left_out.data[currency] += count


def _is_named(rows: Array) -> Array:
    return (rows["currency"] > 0) & (rows["price"] > 0)
