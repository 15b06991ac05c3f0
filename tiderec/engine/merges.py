"""A guest signs in: what is held of them becomes the person's, and their id then stands for that person.

Shared state moves on every worker at once. The guest's own record is taken by its owner, and comes back as a further
`merge` event, of the person and with the record in it. That has an id, so it counts once however often it is sent.
"""

from collections.abc import Iterator, Mapping
from typing import Any

from tiderec.domains import Domain
from tiderec.domains.impressions import MeasuredPurchases
from tiderec.domains.merging import Record, join_record, take_record
from tiderec.schema.events import Event, parse_event
from tiderec.state.keys import key_of

_EVENTS = {"ratings": "rating", "trust": "trust", "tags": "tag", "visits": "visit", "searches": "search"}


def move_shopper(shop: MeasuredPurchases, guest: str, target: str, is_remote: bool) -> Record:
    """Returns the guest's record, if it is ours."""
    keys, views = (key_of(guest.encode()), key_of(target.encode())), shop.shop.views
    shop.close_baskets()
    for history in (shop.shop.history, views.history):
        history.move(*keys)
    views.rename(guest, target)
    if is_remote:
        return Record()
    impressions, record = shop.ledger.take(guest), take_record(shop.shop, guest)
    record.impressions = impressions
    return record


def join_shopper(shop: MeasuredPurchases, target: str, record: Record) -> None:
    shop.close_baskets()
    join_record(shop.shop, target, record, shop.erasures.time_of(target))
    if record.impressions:
        shop.ledger.join(target, record.impressions)


def events_of(held: Mapping[str, Any], user: str, time: int) -> Iterator[Event]:
    """What a description of someone holds outside the shop, as this user's events. Trust with no time is a follow's."""
    facts = [{**one, "type": kind} for part, kind in _EVENTS.items() for one in held.get(part, ()) if "time" in one]
    follows = zip(held.get("following", ()), held.get("following_since", ()), strict=True)
    facts += [{"type": "follow", "target": target, "time": since} for target, since in follows]
    for part, kind in (("unfollowed", "unfollow"), ("hidden", "block")):
        facts += [{"type": kind, "target": target} for target in held.get(part, ())]
    facts += [{"type": "follow", "user": one, "target": user} for one in held.get("followers", ())]
    theirs = ({"user": user} | fact for fact in facts)
    return (parse_event(fact, time) for fact in theirs if fact["user"] != fact.get("target"))


def held_outside_shop(domains: Mapping[str, Domain], user: str) -> dict[str, Any]:
    held: dict[str, Any] = {}
    for domain in domains.values():
        held |= {} if isinstance(domain, MeasuredPurchases) or not domain.model.locate(user) else domain.describe(user)
    return held
