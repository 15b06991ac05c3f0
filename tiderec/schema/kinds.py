"""The table of event types. Readers, the engine, the clock and the API's description all go by it."""

from enum import Enum, IntEnum
from typing import Self

_REQUEST_FIELDS = """user feed k offset items candidates ordered exclude category tag without_tag min_price max_price
    store max_age_days boost per_category days"""


class Role(Enum):
    ACTION = "a user did it: it moves the clock, and has their lists made again"
    UPDATE = "the app states a fact: it is often sent undated, so the clock never leaps for it"
    COMMAND = "the engine obeys it, between the events before and after"


class Kind(IntEnum):
    """The types of event. Each row has the stored number, the role, the domain, and the required and optional fields.

    Every type also has `time` and may have `id`; other fields are ignored. Numbers have no gaps, and never change.
    """

    PURCHASE = 0, Role.ACTION, "products", "user item", "quantity price currency category title"
    REFUND = 1, Role.ACTION, "products", "user item", "quantity"
    FOLLOW = 2, Role.ACTION, "follows", "user target"
    UNFOLLOW = 3, Role.ACTION, "follows", "user target"
    BLOCK = 4, Role.ACTION, "follows", "user target"
    RATING = 5, Role.ACTION, "ratings", "user item value"
    TRUST = 6, Role.ACTION, "ratings", "user target", "value"
    TAG = 7, Role.ACTION, "ratings", "user item tag"
    VISIT = 8, Role.ACTION, "sites", "user item", "count"
    SEARCH = 9, Role.ACTION, "sites", "user query", "count"
    ITEM = (
        10,
        Role.UPDATE,
        "products",
        "item",
        "title price currency category available tags vector store group attributes",
    )
    REQUEST = 11, Role.COMMAND, None, "", _REQUEST_FIELDS
    REFIT = 12, Role.COMMAND
    TICK = 13, Role.COMMAND
    ERASE = 14, Role.COMMAND, None, "user"
    VIEW = 15, Role.ACTION, "products", "user item", "title"
    CART = 16, Role.ACTION, "products", "user item", "title"
    DISMISS = 17, Role.ACTION, None, "user", "item target"  # one of the two
    UNBLOCK = 18, Role.ACTION, "follows", "user target"
    ACCOUNT = 19, Role.UPDATE, "follows", "user available"
    SHOWN = 20, Role.ACTION, "products", "user items", "slot"
    CLICK = 21, Role.ACTION, "products", "user item", "slot"
    MERGE = 22, Role.UPDATE, None, "user target"
    SIGN_OUT = 23, Role.UPDATE, None, "user"
    UNCART = 24, Role.ACTION, "products", "user item"
    UNDISMISS = 25, Role.ACTION, None, "user", "item target"  # one of the two
    ORDER_VERSION = 26, Role.ACTION, None, "user order lines", "updated currency"
    CATALOGUE = 27, Role.UPDATE, "products", "", "count"

    role: Role
    family: str | None
    required: tuple[str, ...]
    optional: tuple[str, ...]

    def __new__(
        cls, code: int, role: Role = Role.COMMAND, family: str | None = None, required: str = "", optional: str = ""
    ) -> Self:
        kind = int.__new__(cls, code)
        kind._value_ = code
        kind.role = role
        kind.family = family
        kind.required = tuple(required.split())
        kind.optional = tuple(optional.split())
        return kind


KINDS = {kind.name.lower(): kind for kind in Kind}
