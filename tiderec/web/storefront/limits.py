"""How fast visitors may act, and how they are told apart before they have a token."""

import math
import re
import time
from collections import OrderedDict
from collections.abc import Callable
from ipaddress import IPv4Address, ip_address, ip_network

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection

_MINUTE = 60.0
_HOUSEHOLD_BITS = 56  # of an IPv6 address. A provider gives one customer all the addresses that begin alike
_PORT = re.compile(r"^\[(.+)\](?::\d+)?$|^([\d.]+):\d+$")  # some proxies add it
_CRAWLER = re.compile(
    r"(?<!cu)bot\b|crawl|spider|slurp|archiver|externalhit|externalagent|bingpreview|lighthouse|pagespeed|gtmetrix"
    r"|pingdom|prerender|googleother|google-|-google|chatgpt-user|claude-user|perplexity|\+https?://",
    re.IGNORECASE,
)


class Allowance:
    """A token bucket for each key: it holds a minute's worth, and fills evenly."""

    def __init__(self, per_minute: int, refusal: str, clock: Callable[[], float] = time.monotonic) -> None:
        self._per_minute = per_minute
        self._refusal = refusal
        self._clock = clock
        self._full_at: OrderedDict[str, float] = OrderedDict()  # by key, the least recently used first

    def __len__(self) -> int:
        return len(self._full_at)

    def spend(self, key: str, count: int = 1) -> None:
        """Takes this much from the key's bucket, or else takes nothing and raises 429."""
        now = self._clock()
        while self._full_at and next(iter(self._full_at.values())) <= now:
            self._full_at.popitem(last=False)
        seconds_owed = max(self._full_at.get(key, now) - now, 0) + count * _MINUTE / self._per_minute
        if (wait := round(seconds_owed - _MINUTE, 6)) > 0:
            raise HTTPException(429, self._refusal, {"retry-after": str(math.ceil(wait))})
        self._full_at[key] = now + seconds_owed
        self._full_at.move_to_end(key)


def address_of(connection: HTTPConnection, proxies: int) -> str:
    """Where a request is from. Each proxy adds its own client to X-Forwarded-For; what comes before could be forged."""
    forwarded = [hop for line in connection.headers.getlist("x-forwarded-for") for hop in line.split(",")]
    hops = [*forwarded, connection.client.host if connection.client else ""]
    hop = hops[max(len(hops) - 1 - proxies, 0)]
    try:
        address = ip_address(_PORT.sub(r"\1\2", hop.strip()))
    except ValueError:
        return "unknown"
    if isinstance(address, IPv4Address):
        return str(address)
    return str(address.ipv4_mapped or ip_network((int(address), _HOUSEHOLD_BITS), strict=False))


def is_crawler(user_agent: str) -> bool:
    """Whether it says that it is one. Those that run scripts do, since they want to be let in."""
    return _CRAWLER.search(user_agent) is not None
