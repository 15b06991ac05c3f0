"""Requests as kernels take them, and the entries that kernels give back."""

import struct
from typing import NamedTuple

import numpy as np

from tiderec.compiled.jit import inline_always
from tiderec.compiled.numerics import Array, Record
from tiderec.compiled.references import by_reference
from tiderec.lists.scopes import Limit, Scope
from tiderec.models.purchases.ranker.candidates import Quotas
from tiderec.models.ranking.names import numbered

Named = numbered(["items", "pool", "unknown", "order", "excluded", "boosted", "shunned"])
"""The lists of rows that a request can name.

`items` are what the list is to go with. If the request `has_pool`, the `pool` is ranked, and nothing else. Row 0 in it
stands for all the `unknown` candidates, which are given as items of the catalogue, and go by the rows -1, -2 and so on.
`boosted` rows each have a factor, and a factor of 0 drops its row. `shunned` are items whose groups are left out.
`order` has all the candidates of an `ordered` request, best first.
"""

ORDER_POWER = 3
"""In an `ordered` request, the candidate in place n has a factor of n to the minus this.

People choose place n about 1/n as often as the first. The power gives a model's score a third of its usual weight,
since the model does not know what was searched for.
"""

LOG_ODDS, AMOUNTS, CHANCES = range(3)
"""What a model's scores are, which says what a factor does to one."""

_PLANNED = [
    ("scope", "<i8"),  # its address
    ("k", "<i8"),
    ("offset", "<i8"),
    ("limits", "<i8", (len(Limit),)),  # the most entries that may share a label; 0 for any number
    ("quotas", "<i8", (len(Quotas._fields),)),
    ("has_pool", "<i8"),
    ("scale", "<i8"),
    ("learns", "<i8"),  # this and the next are the settings under `impressions`
    ("explore", "<f8"),
    ("least_boosted", "<f8"),  # what a factor takes an amount of 0 to be
]
_ASKED = [
    ("time", "<i8"),
    ("key", "<i8"),  # the user's
    ("slot", "<i8"),  # of their record, which is negative if it is on loan
    ("starts", "<i8", (len(Named) + 1,)),  # of each list in `Sheet.named`, and then the end of the last
    ("is_stranger", "<i8"),  # whether the answer began from popularity, for lack of anything else
    ("size", "<i8"),  # of the answer, or -1 if the model does not know the user
]
REQUEST = np.dtype(_PLANNED + _ASKED)
PLANNED = struct.Struct(f"<{np.dtype(_PLANNED).itemsize // 8 - 2}q2d")
WHOLE = struct.Struct(f"<{PLANNED.size}s{np.dtype(_ASKED).itemsize // 8}q")
"""A plan packs its part of a row once, and `WHOLE` packs that with the rest. NumPy takes several times as long."""

ENTRY = np.dtype([("row", "<i8"), ("score", "<f8"), ("fact", "<i8")])
"""`fact` is at first the entry's place among what was offered. The ranker puts its reason there."""


@by_reference
class Sheet(NamedTuple):
    """Some requests, and room for their answers."""

    requests: Array
    named: Array
    factors: Array  # beside `named`
    entries: Array  # of all the answers, end to end
    blank: Scope  # from which kernels take the type of the requests' own


@inline_always
def named_in(sheet: Sheet, request: Record, which: int) -> Array:
    return sheet.named[request.starts[which] : request.starts[which + 1]]
