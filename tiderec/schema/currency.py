"""The `[currency]` section of the settings."""

from typing import Annotated

import msgspec

_Code = Annotated[str, msgspec.Meta(pattern="^[A-Za-z]{3}$")]


class Currency(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    base: Annotated[str, msgspec.Meta(pattern="^([A-Za-z]{3})?$")] = ""  # if it is empty, the events decide
    rates: dict[_Code, Annotated[float, msgspec.Meta(gt=0, le=1e9)]] = {}  # what one unit of each is worth in the base

    def __post_init__(self) -> None:
        if self.rates and not self.base:
            raise ValueError("currency.rates needs currency.base, the currency that they convert to")
