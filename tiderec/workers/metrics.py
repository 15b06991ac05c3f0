"""What a live driver measures, for Prometheus and the dashboard."""

import time
from collections import Counter, OrderedDict, deque
from collections.abc import Iterable, Mapping
from itertools import chain
from typing import get_args

import msgspec
import prometheus_client as prometheus

from tiderec.domains.base import FALLBACK
from tiderec.engine import ERASED, MERGED
from tiderec.errors import Reason
from tiderec.schema.batch import Batch, counts_by_kind
from tiderec.schema.events import format_time
from tiderec.schema.fields import parse_time
from tiderec.schema.kinds import Kind
from tiderec.schema.lists import Recommendations
from tiderec.stream.codec import Reject
from tiderec.workers.earnings import Earnings
from tiderec.workers.status import Status

_SAMPLES = 300
_REJECTS = 5  # kept for each reason, so that a flood of one kind hides no other
_REJECT_BYTES = 4000
_DELAYS = (0.005, 0.01, 0.025, 0.05, 0.1, 0.2, 0.25, 0.3, 0.4, 0.5, 1, 2.5, 5, 10, 30, 120)
_PER_FEED = {
    "hit_rate": "Share of sampled baskets that held an item from the top ten that would have been served",
    "refit_age_seconds": "Event time since the latest refit began",
    "refit_seconds": "How long the latest refit took",
    "refits": "Refits that the state has taken in",
}


class Sample(msgspec.Struct):
    """The rates and the lag over about one second."""

    time: int
    events: float
    lists: float
    lag_ms: float  # the longest wait of an event to be applied


class RecentReject(msgspec.Struct):
    number: int  # among the rejects of this process
    time: str
    reason: str
    message: str
    original: str  # its beginning, if it is long
    size: int  # of the whole, in bytes


class Waits:
    """When each user's oldest event that has not yet led to a list arrived."""

    def __init__(self) -> None:
        self._since: OrderedDict[str, tuple[float, int]] = OrderedDict()

    def begin(self, users: Iterable[str], arrived: float, due_ms: int) -> None:
        """Starts these users' waits. Their lists will have been looked at when the event clock reaches `due_ms`."""
        for user in users:
            self._since.setdefault(user, (arrived, due_ms))

    def seconds(self, user: str) -> float | None:
        return time.monotonic() - self._since[user][0] if user in self._since else None

    def end(self, clock: int) -> None:
        while self._since and next(iter(self._since.values()))[1] <= clock:
            self._since.popitem(last=False)


class Monitor:
    """The metrics of one process. The counting methods may be called from any thread."""

    def __init__(self) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        self._earnings = Earnings()
        registry.register(self._earnings)
        common: dict = {"namespace": "tiderec", "registry": registry}
        self._events = prometheus.Counter("events", "Events taken, repeats included", ["type"], **common)
        self._rejects = prometheus.Counter("rejects", "Inputs that were not valid events", ["reason"], **common)
        self._lists = prometheus.Counter("lists", "Lists answered or published", ["feed", "model"], **common)
        self._delay = prometheus.Histogram(
            "event_to_list_seconds", "From an event's arrival to its list's publication", buckets=_DELAYS, **common
        )
        self._ready = prometheus.Gauge("ready", "1 when events are taken and questions answered", **common)
        self._lag_events = prometheus.Gauge("lag_events", "Events waiting to be applied", **common)
        self._lag = prometheus.Gauge("lag_seconds", "The longest wait of an event in the last second", **common)
        self._clock = prometheus.Gauge("clock_seconds", "The event clock, in epoch seconds", **common)
        self._size = prometheus.Gauge("state_bytes", "Size of the state folder", **common)
        self._fallback = prometheus.Gauge("fallback_share", "Popularity lists among the last thousand", **common)
        self._per_feed = {name: prometheus.Gauge(name, text, ["feed"], **common) for name, text in _PER_FEED.items()}
        self._popular = prometheus.Gauge("popular_hit_rate", "The hit rate of best-sellers alone", ["feed"], **common)
        self._list_counters: dict[tuple[str, str], prometheus.Counter] = {}
        self._fallbacks: deque[bool] = deque(maxlen=1000)
        self._event_count = self._list_count = 0
        self._longest_wait = 0.0
        self._sampled_at = time.monotonic()
        self.samples: deque[Sample] = deque(maxlen=_SAMPLES)
        self._stalled_since: float | None = None
        self.started = format_time(time.time_ns() // 1_000_000)
        self.reject_counts = Counter[str]()
        self._recent_rejects: dict[str, list[RecentReject]] = {}
        for reason in get_args(Reason):  # `rate` cannot see the first rise of a series that did not exist before
            self._rejects.labels(reason)

    def applied(self, batch: Batch, waited_seconds: float = 0.0, besides: Mapping[int, int] | None = None) -> None:
        """Counts applied events, and so many `besides` of each kind, which a cluster has sent to their owners alone.

        `waited_seconds` is how long ago the first of these events arrived.
        """
        for kind, count in (Counter(counts_by_kind(batch)) + Counter(besides)).items():
            self._events.labels(Kind(kind).name.lower()).inc(count)
            self._event_count += 0 if kind == Kind.TICK else count
            if kind == Kind.ERASE:  # nobody can tell whom a malformed event was about
                self._recent_rejects.clear()
        self._longest_wait = max(self._longest_wait, waited_seconds)

    def rejected(self, rejects: Iterable[Reject]) -> None:
        now = format_time(int(time.time()) * 1000)
        for reject in rejects:
            self._rejects.labels(reject.reason).inc()
            original = reject.original[:_REJECT_BYTES].decode(errors="replace")
            self.reject_counts[reject.reason] += 1
            number = self.reject_counts.total()
            earlier = self._recent_rejects.get(reject.reason, [])
            latest = RecentReject(number, now, reject.reason, reject.message, original, len(reject.original))
            self._recent_rejects[reject.reason] = [*earlier, latest][-_REJECTS:]

    @property
    def recent_rejects(self) -> list[RecentReject]:
        return sorted(chain(*self._recent_rejects.copy().values()), key=lambda one: one.number)

    def listed(self, one: Recommendations, since_event_seconds: float | None = None) -> None:
        """Counts a list. `since_event_seconds` is for one that was published because of an event."""
        if one.model in (ERASED, MERGED):
            return
        if (key := (one.feed, one.model)) not in self._list_counters:
            self._list_counters[key] = self._lists.labels(*key)
        self._list_counters[key].inc()
        self._fallbacks.append(one.model == FALLBACK)
        self._list_count += 1
        if since_event_seconds is not None:
            self._delay.observe(since_event_seconds)

    @property
    def fallback_share(self) -> float | None:
        return self._fallbacks.count(True) / len(self._fallbacks) if self._fallbacks else None

    def sample(self, waiting_events: int) -> None:
        """Closes one point of the dashboard's charts. The server calls it once a second."""
        now = time.monotonic()
        is_stalled = waiting_events and not self._event_count  # then no event is there to tell how long it waited
        self._stalled_since = (self._stalled_since or now) if is_stalled else None
        wait = max(self._longest_wait, now - (self._stalled_since or now))
        seconds = now - self._sampled_at
        self._sampled_at = now
        rates = self._event_count / seconds, self._list_count / seconds
        self._event_count = 0
        self._list_count = 0
        self._longest_wait = 0.0
        self.samples.append(Sample(int(time.time() * 1000), round(rates[0], 1), round(rates[1], 1), wait * 1000))
        self._lag.set(wait)

    def exposition(self, status: Status) -> bytes:
        """Everything, in Prometheus's text format."""
        self._earnings.report = status.earnings
        self._ready.set(status.ready)
        self._lag_events.set(status.lag_events)
        self._clock.set(parse_time(status.clock) / 1000 if status.clock else 0)
        self._size.set(status.state_bytes)
        self._fallback.set(self.fallback_share or 0)
        for feed, facts in status.feeds.items():
            if facts.hits:
                self._popular.labels(feed).set(facts.hits.popular_rate)
            for name, gauge in self._per_feed.items():
                if (value := getattr(facts, name)) is not None:
                    gauge.labels(feed).set(value)
        return prometheus.generate_latest(self.registry)
