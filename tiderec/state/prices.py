"""What an item usually sells for, and whether it is marked down. No one shopper's odd price can sway either."""

from tiderec.compiled.jit import inline
from tiderec.compiled.numerics import Record, fill

PRICE_FIELDS = [
    ("price", "<f4"),  # the latest that it was sold or listed at; 0 if unknown
    ("usual_price", "<f4"),  # running mean of the median of `paid`
    ("paid", "<f4", (3,)),  # by the latest three shoppers, newest first; 0 where there have been fewer
    ("payers", "<u2", (2,)),  # 8 bits of the keys of the latest two, plus 1
]
_USUAL_SALES = 50.0  # that the running mean goes back
_MOST_RISE = 1.5  # that one sale counts for, or two mistyped prices would make every true one look like a markdown


@inline
def add_listed_price(sales: Record, price: float) -> None:
    """The shop's own word needs no second witness."""
    if price > 0:
        is_first = not _is_settled(sales)
        fill(sales.paid, price)
        _follow(sales, price, is_first)


@inline
def add_paid_price(sales: Record, price: float, user: int) -> None:
    """A missing or zero price says nothing of what the item costs."""
    if not price > 0:
        return
    paid = sales.paid
    payers = sales.payers
    payer = (user & 255) + 1
    is_first = not _is_settled(sales)
    if payer != payers[0]:
        paid[2] = paid[2] if payer == payers[1] else paid[1]
        paid[1] = paid[0]
        payers[1] = payers[0]
    paid[0] = price
    payers[0] = payer
    _follow(sales, price, is_first)


@inline
def _is_settled(sales: Record) -> bool:
    """Whether the usual price has three witnesses."""
    return sales.paid[2] > 0


@inline
def going_price(sales: Record) -> float:
    """The median of what the latest three shoppers paid, or the latest price where there have been fewer."""
    a = sales.paid[0]
    b = sales.paid[1]
    c = sales.paid[2]
    return max(min(a, b), min(max(a, b), c)) if c else a


@inline
def _follow(sales: Record, price: float, is_first: bool) -> None:
    median = going_price(sales)
    sales.price = price
    median = median if is_first else min(median, _MOST_RISE * sales.usual_price)
    sales.usual_price += (median - sales.usual_price) / (1.0 if is_first else min(max(sales.total, 1.0), _USUAL_SALES))


@inline
def markdown(sales: Record) -> float:
    """The share of its usual price that each of the latest three shoppers has saved."""
    paid = sales.paid
    return 1.0 - max(paid[0], paid[1], paid[2]) / sales.usual_price if paid[2] else 0.0
