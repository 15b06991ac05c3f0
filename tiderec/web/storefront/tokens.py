"""Visitors' tokens: JWTs, signed with `storefront.secret` by HS256."""

import hmac
import secrets
import time
from typing import NamedTuple

import jwt
import msgspec

from tiderec.errors import EventError, SettingsError
from tiderec.schema.requests import parse_request
from tiderec.web.replies import Guest

_ALGORITHM = "HS256"
_GUEST_SECONDS = 180 * 86_400


class Visitor(NamedTuple):
    user: str
    is_guest: bool  # only a guest may sign in, and only as someone who is not one


class TokenError(Exception):
    """A token is forged, out of date or incomplete."""


class Tokens:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        try:
            self._key = jwt.Key.load(secret, _ALGORITHM)
        except jwt.InvalidKeyError as error:
            raise SettingsError(f"storefront.secret cannot be used: {error}") from None

    def new_guest(self) -> Guest:
        """Makes an id and a token for a new guest. Nothing is stored until the guest does something."""
        user = f"guest-{secrets.token_hex(16)}"
        claims = {"sub": user, "exp": int(time.time()) + _GUEST_SECONDS, "guest": True}
        return Guest(user, jwt.encode(claims, self._key))

    def read(self, token: bytes) -> Visitor:
        """Checks a token, and returns its visitor.

        The time of issue is not checked, since the clock of a shop's server may be a little ahead.
        """
        try:
            claims = jwt.decode(token, self._key, options={"require": ["sub", "exp"], "verify_iat": False})
            user = parse_request({"user": claims["sub"]}, 0).user
        except (jwt.InvalidTokenError, EventError, OverflowError, TypeError) as error:  # the last two: an odd `exp`
            raise TokenError(str(error)) from None
        if user is None or user.startswith("erased:"):  # a merge reads that form as the digest of another id
            raise TokenError("its `sub` is no user's id")
        return Visitor(user, claims.get("guest") is True)

    def event_id(self, visitor: Visitor, given: str) -> str:
        """The id under which a visitor's event is stored.

        An event is dropped if its id has been seen. So a visitor must not be able to choose an id that another visitor,
        or the shop, will use.
        """
        return hmac.digest(self._secret, msgspec.json.encode(["event", visitor.user, given]), "sha256")[:16].hex()
