"""Bearer tokens for SASL's OAUTHBEARER: from an OAuth 2 token endpoint, or signed for Amazon MSK's IAM."""

import logging
import time
from threading import Lock
from typing import NamedTuple

import httpx
import msgspec
from kafka.net.sasl.oauth import AbstractTokenProvider

from tiderec.errors import ClusterError, SettingsError
from tiderec.schema.settings import Kafka

_TIMEOUT_SECONDS = 10.0

log = logging.getLogger(__name__)


class Token(NamedTuple):
    text: str
    expires_at: float  # in seconds since 1970


class _Grant(msgspec.Struct):
    access_token: str
    expires_in: float = 300.0  # an endpoint need not say


class TokenSource(AbstractTokenProvider):
    """Gives all the clients of a process the same token, for the first half of its life."""

    def __init__(self, kafka: Kafka) -> None:
        self._kafka = kafka
        self._lock = Lock()
        self._token = Token("", 0.0)
        self._renew_at = 0.0

    def current(self) -> Token:
        """Raises `ClusterError` if a token is needed and cannot be had."""
        with self._lock:
            if (now := time.time()) >= self._renew_at:
                self._renew(now)
            return self._token

    def _renew(self, now: float) -> None:
        try:
            self._token = _sign_for_msk(self._kafka.aws_region) if self._kafka.aws_region else _fetch(self._kafka)
        except ClusterError as error:
            if time.time() >= self._token.expires_at:
                raise
            log.warning("the token for Kafka could not be renewed yet", extra={"cause": str(error)})
        self._renew_at = (now + self._token.expires_at) / 2

    def token(self) -> str:
        return self.current().text

    def extensions(self) -> dict[str, str]:
        return self._kafka.sasl_extensions


_sources: dict[bytes, TokenSource] = {}


def token_source(kafka: Kafka) -> TokenSource:
    """The same one for the same settings."""
    return _sources.setdefault(msgspec.json.encode(kafka), TokenSource(kafka))


def _fetch(kafka: Kafka) -> Token:
    """Asks for a token with the client credentials grant (RFC 6749, section 4.4)."""
    form = {"grant_type": "client_credentials"} | ({"scope": kafka.token_scope} if kafka.token_scope else {})
    asked_at = time.time()
    try:
        reply = httpx.post(kafka.token_url, data=form, auth=(kafka.username, kafka.password), timeout=_TIMEOUT_SECONDS)
    except (httpx.HTTPError, httpx.InvalidURL) as error:
        raise ClusterError(f"no answer from kafka.token_url: {error}") from None
    if not reply.is_success:
        raise ClusterError(
            f"kafka.token_url gave no token, but status {reply.status_code}; "
            "check it, kafka.username, kafka.password and kafka.token_scope"
        )
    try:
        grant = msgspec.json.decode(reply.content, type=_Grant, strict=False)
    except msgspec.DecodeError as error:
        raise ClusterError(f"the reply of kafka.token_url holds no token: {error}") from None
    return Token(grant.access_token, asked_at + grant.expires_in)


def _sign_for_msk(region: str) -> Token:
    try:
        from aws_msk_iam_sasl_signer import MSKAuthTokenProvider
    except ImportError:
        raise SettingsError("kafka.aws_region needs MSK's signer: pip install 'tiderec[msk]'") from None
    try:
        text, expires_ms = MSKAuthTokenProvider.generate_auth_token(region)
    except Exception as error:  # without credentials, the signer fails with no error of its own
        raise ClusterError(f"cannot sign a token for MSK; check the AWS credentials ({error})") from None
    return Token(text, expires_ms / 1000)
