"""Everything that is held about a person. Each store registers here once, and `People` goes through them all."""

from tiderec.people.browsing import CartsAndSales, RecentLists, Views
from tiderec.people.dismissals import Dismissed
from tiderec.people.impressions import CarriedSums, Sights
from tiderec.people.published import Published
from tiderec.people.purchases import Orders
from tiderec.people.store import PersonalStore
from tiderec.people.ties import Ties

STORES: tuple[type[PersonalStore], ...] = (
    Views,
    CartsAndSales,
    RecentLists,
    Sights,
    CarriedSums,
    Orders,
    Dismissed,
    Ties,
    Published,
)
"""In the order of an export, in which a cart and a shown list precede a purchase of the same time."""
