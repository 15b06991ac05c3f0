"""All that a shop's server does for tiderec. The rest is in its pages: see `pages/base.html` and `pages/rail.html`."""

import logging
import time
from collections.abc import Iterable, Mapping

import httpx
import jwt


class Lists:
    def __init__(self, url: str, token: str, secret: str) -> None:
        """`token` is tiderec's `http.token`, and `secret` its `storefront.secret`. Neither may reach a browser."""
        self.url = url
        self._http = httpx.Client(base_url=url, headers={"authorization": f"Bearer {token}"}, trust_env=False)
        self._key = jwt.Key.load(secret, "HS256")

    def token_for(self, customer: str) -> str:
        """Each page of a customer who is signed in passes this to the script."""
        return jwt.encode({"sub": customer, "exp": int(time.time()) + 3600}, self._key)

    def guest_in(self, cookies: Mapping[str, str]) -> str | None:
        """The guest whom the script has made, if any. The signature is checked, since a visitor can write a cookie."""
        try:
            return jwt.decode(cookies.get("tiderec_guest", ""), self._key)["sub"]
        except jwt.InvalidTokenError:
            return None

    def send_catalogue(self, items: Iterable[dict]) -> None:
        """Each has an `item` id, a `title`, and the `attributes` that the pages' templates draw."""
        self._http.post("events", json=[{"type": "item", **item} for item in items], timeout=300).raise_for_status()

    def send_order(self, order: str, user: str, prices: Mapping[str, float]) -> None:
        """A sale never waits on tiderec. The ids make it safe to send an order again, as from a queue."""
        lines = [
            {"type": "purchase", "id": f"{order}/{item}", "user": user, "item": item, "price": price}
            for item, price in prices.items()
        ]
        try:
            self._http.post("events", json=lines).raise_for_status()
        except httpx.HTTPError as error:
            logging.getLogger(__name__).warning("order %s did not reach tiderec: %s", order, error)
