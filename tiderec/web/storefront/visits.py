"""One request from a visitor, and all that it can reach of the backend.

A guest's id comes to stand for the person who signs in with it. Its token must not then reach that person, so it is
spent for good once its id has signed in. That can never be undone, which is why it is safe to check it after a list has
been made: a sign-in that the list reflects is one that the check sees.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import msgspec
from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

from tiderec.engine.questions import Standing
from tiderec.errors import EventError
from tiderec.schema.events import Event, Request
from tiderec.schema.fields import shown
from tiderec.schema.lists import Recommendations
from tiderec.schema.requests import Page
from tiderec.schema.settings import Storefront
from tiderec.stream.codec import Reject
from tiderec.stream.http import Receipt, Refusal
from tiderec.web.replies import Guest
from tiderec.web.storefront import rights
from tiderec.web.storefront.limits import Allowance, address_of
from tiderec.web.storefront.tokens import TokenError, Tokens, Visitor
from tiderec.workers.backend import Backend

_SHARED = "; behind a proxy, set storefront.proxies"


class Desk:
    """What all visits share."""

    def __init__(self, backend: Backend, settings: Storefront) -> None:
        self.backend = backend
        self.settings = settings
        self.tokens = Tokens(settings.secret)
        self.by_user = Allowance(settings.user_per_minute, "this visitor is past storefront.user_per_minute")
        self.by_address = Allowance(
            settings.address_per_minute, f"this address is past storefront.address_per_minute{_SHARED}"
        )
        self._slots_let_in: set[str] = set()  # the engine may not have them yet
        self._guests = Allowance(
            settings.guests_per_minute, f"this address is past storefront.guests_per_minute{_SHARED}"
        )

    def new_guest(self, connection: HTTPConnection) -> Guest:
        self._guests.spend(address_of(connection, self.settings.proxies))
        return self.tokens.new_guest()

    def slot_for(self, name: str, known: list[str]) -> str:
        """The name under which a visitor's slot is counted, given those that the report has.

        The report has room for only so many names, so made-up ones must leave room for the shop's.
        """
        if name in known or name in self._slots_let_in or name in self.settings.slots:
            return name
        if self.settings.slots or len(self._slots_let_in.union(known)) >= rights.MOST_SLOTS:
            return "other"
        self._slots_let_in.add(name)
        return name


def unauthorised(cause: str) -> HTTPException:
    return HTTPException(401, cause, {"www-authenticate": "Bearer"})


@dataclass
class Visit:
    _desk: Desk
    _visitor: Visitor
    _address: str
    _is_crawler: bool

    def spend(self, count: int) -> None:
        """Counts events and lists against the limits, one each. The gate has counted the first of a request."""
        if count > 0:
            self._desk.by_user.spend(self._visitor.user, count)
            self._desk.by_address.spend(self._address, count)

    async def answer(self, request: Request) -> Recommendations:
        answer = await self._desk.backend.answer(rights.own_request(self._visitor.user, request))
        await self._check_standing()
        return answer

    async def page(self, page: Page) -> dict[str, Recommendations]:
        user = self._visitor.user
        rights.check_user(user, page.user)
        rails = {name: rights.own_request(user, request) for name, request in page.rails.items()}
        self.spend(len(rails) - 1)
        lists = await self._desk.backend.page(Page(user, rails))
        await self._check_standing()
        return lists

    async def send(self, body: Any) -> Receipt:
        """Takes one event, or an array. If any is not the visitor's to send, it takes none."""
        given = body if isinstance(body, list) else [body]
        if len(given) > rights.MOST_EVENTS:
            raise HTTPException(413, f"a visitor may send {rights.MOST_EVENTS} events at once; nothing was taken")
        self.spend(len(given) - 1)
        now_ms = _now_ms()
        parsed = [self._parsed(fields, now_ms) for fields in given]
        standing = await self._check_standing(item for one in parsed if isinstance(one, Event) for item in _items(one))
        if self._is_crawler or not parsed:
            return Receipt(0, [], 0)
        outcomes = [self._admitted(one, standing) if isinstance(one, Event) else one for one in parsed]
        events = [one for one in outcomes if isinstance(one, Event)]
        rejects = [
            Reject(index, error.reason, str(error), msgspec.json.encode(given[index]))
            for index, error in enumerate(outcomes)
            if isinstance(error, EventError)
        ]
        taken = await self._desk.backend.submit(events, rejects)
        return Receipt(len(events), [Refusal(one.index, one.reason, one.message) for one in rejects], taken.repeated)

    async def sign_in(self, token: str) -> str:
        """Gives what this guest has done to the customer whose token this is, and returns that customer's id."""
        try:
            customer = self._desk.tokens.read(token.encode())
        except TokenError as error:
            raise HTTPException(403, f"the customer's token is not valid: {error}") from None
        if not self._visitor.is_guest or customer.is_guest or customer.user == self._visitor.user:
            raise HTTPException(403, "signing in takes a guest's token as the bearer, and a customer's in the body")
        await self._check_standing()
        if _is_spent(customer, await self._desk.backend.standing(customer.user, [])):
            raise HTTPException(403, "the customer's token is spent, since its id has been merged into another")
        await self._desk.backend.submit([Event("merge", _now_ms(), user=self._visitor.user, target=customer.user)])
        return customer.user

    async def sign_out(self) -> str:
        """Ends this guest's sign-in, which is the one thing that a spent token can do. Returns the guest's id."""
        user = self._visitor.user
        if not self._visitor.is_guest:
            raise HTTPException(403, "signing out takes the token of the guest who signed in")
        if (await self._desk.backend.standing(user, [])).person != user:  # each sign-out is kept for good
            await self._desk.backend.submit([Event("sign_out", _now_ms(), user=user)])
        return user

    async def _check_standing(self, items: Iterable[str] = ()) -> Standing:
        """Raises 401 if the token is spent."""
        standing = await self._desk.backend.standing(self._visitor.user, list(set(items)))
        if _is_spent(self._visitor, standing):
            raise unauthorised("this token is spent, since its id has signed in; use the customer's, or a new guest's")
        return standing

    def _parsed(self, fields: Any, now_ms: int) -> Event | EventError:
        try:
            return rights.own_event(self._visitor.user, fields, now_ms)
        except EventError as error:
            return error

    def _admitted(self, event: Event, standing: Standing) -> Event | EventError:
        """The event as it is stored. An event adds the items that it names to the catalogue, and a visitor must not."""
        unknown = set(standing.unknown_items)
        if event.item in unknown:
            return EventError(f"the catalogue has no item {shown(event.item)}", "unknown_item")
        if event.slot:
            event.slot = self._desk.slot_for(event.slot, standing.slots)
        if event.items:  # the rest of the list was still shown
            event.items = [item for item in event.items if item not in unknown]
        if event.id:
            event.id = self._desk.tokens.event_id(self._visitor, event.id)
        return event


def _is_spent(visitor: Visitor, standing: Standing) -> bool:
    """A customer's token holds while its id stands for nobody else. An email address stands for its other spellings."""
    return standing.has_signed_in if visitor.is_guest else standing.person.lower() != visitor.user.lower()


def _items(event: Event) -> list[str]:
    return [event.item] if event.item else event.items or []


def _now_ms() -> int:
    return time.time_ns() // 1_000_000
