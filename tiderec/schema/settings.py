"""Every setting, typed. Values come from a TOML file, then `TIDEREC_*` variables, then flags."""

import os
import shlex
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from tiderec.errors import SettingsError
from tiderec.schema.arms import NO_EXPERIMENT, arm_overrides, check_experiment
from tiderec.schema.currency import Currency
from tiderec.schema.events import MAX_K, Request, parse_event
from tiderec.schema.feeds import FEEDS

Overrides = dict[str, Any]
"""The settings that a user gave, by dotted name: `{"purchases.window_days": 35}`."""

WRITTEN = "experiment written"
"""Among `Overrides`, and no setting: when the file that gives the experiment, or lacks one, was last saved."""

Positive = Annotated[float, Meta(gt=0, le=1e9)]
Weight = Annotated[float, Meta(ge=0, le=1e9)]
Share = Annotated[float, Meta(ge=0, le=1)]
Count = Annotated[int, Meta(ge=1, le=2**30)]
Width = Annotated[int, Meta(ge=1, le=256)]


class Section(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class Models(Section, frozen=True):
    products: str = "ranker"  # also serves buy-again and discover
    follows: str = "ranker"
    ratings: str = "social"
    sites: str = "log-normal"


class Purchases(Section, frozen=True):
    window_days: Positive = 28.0
    interval_unit_days: Positive = 1.0
    lookback: Count = 32  # earlier purchases that a new one is paired with
    pair_support: Annotated[int, Meta(ge=1, le=12)] = 3  # people who must share a pair before it counts
    pair_memory_mb: Positive = 32.0
    lines_per_user: Annotated[int, Meta(ge=16, le=65_536)] = 2048
    history: Count = 2_000_000  # purchases and carts that are kept for refits, and to find what goes together
    views: Count = 1_000_000  # that are kept, of all visitors together
    factors: Width = 16
    groups: Width = 6
    group_threshold: Share = 0.02
    grouping: Literal["lda", "clda", "mcoc", "pic"] = "lda"  # of c-pimf
    group_model: Literal["pimf", "utmf", "mf", "if-mf", "bpr-mf"] = "pimf"
    group_reach: Positive = 1.0  # a group's share of the items, over its share of the shoppers
    taxonomy: bool = False  # mf, utmf and pimf learn categories in place of items
    category_fallback: bool = True  # pimf uses category intervals for an item that has none
    learning_rate: Annotated[float, Meta(gt=0, le=1)] = 0.1  # of mf, utmf and pimf
    negatives: Annotated[int, Meta(ge=1, le=64)] = 3  # that those draw for each purchase
    studied_lines: Count = 128  # they step on every basket of a shopper with up to this many lines, then on fewer
    confidence: Annotated[float, Meta(ge=0.01, le=1000)] = 2.0  # of if-mf
    regularization: Annotated[float, Meta(ge=0.01, le=1e6)] = 8.0


class Follows(Section, frozen=True):
    factors: Width = 16
    groups: Width = 15
    group_threshold: Share = 0.02
    grouping: Literal["lda", "lda-followee", "mcoc"] = "lda"  # of cb-mf
    group_model: Literal["if-mf", "bpr-mf"] = "if-mf"
    groups_per_account: Width = 4  # that hold it as a followee
    combine: Literal["sum", "max"] = "sum"
    confidence: Annotated[float, Meta(ge=0.01, le=1000)] = 10.0  # of if-mf
    regularization: Annotated[float, Meta(ge=0.01, le=1e6)] = 10.0


class Ratings(Section, frozen=True):
    factors: Annotated[int, Meta(ge=2, le=256)] = 10
    friends_share: Share = 0.6  # social and rste: how much of a user's taste is taken from those they trust
    use_trust: bool = True  # social
    # The lecture's models:
    regularization: Annotated[float, Meta(ge=0.001, le=1e6)] = 0.7
    centred: bool = True  # priors predict the mean rating; off, they are at zero as in the papers
    sorec_weight: Weight = 2.0
    tag_weight: Weight = 1.0  # sorec-user and sorec-item
    trust_weight: Weight = 0.05  # rwt
    distrust_weight: Weight = 0.3  # rwd


class Sites(Section, frozen=True):
    factors: Width = 10
    prior_shape: Annotated[float, Meta(ge=1.001, le=1e6)] | None = None  # pfm and cpfm; else each refit chooses
    visit_share: Share = 0.9  # cpfm: the weight of visits in a user's factors; searches have the rest


class Ranker(Section, frozen=True):
    effort: Weight = 1.0  # scales the share of baskets and follows that it trains on
    without_product_signals: tuple[str, ...] = ()  # families to leave out, to see what each adds
    without_follow_signals: tuple[str, ...] = ()


class Impressions(Section, frozen=True):
    credit_days: Annotated[float, Meta(gt=0, le=365)] = 7.0  # from a showing to a purchase that is credited to it
    learn: bool = True  # whether the ranker's lists go by what was chosen and passed over
    explore: Annotated[float, Meta(ge=0, le=0.5)] = 0.1  # the share of places that go to seldom-shown items
    fatigue: Annotated[float, Meta(gt=0, le=1)] | Literal["learned"] = "learned"  # for each ignored showing after two


class Experiment(Section, frozen=True):
    name: Annotated[str, Meta(max_length=200)] = ""  # empty if there is none
    start: str = ""  # a time; lists shown before it do not count
    arms: dict[str, dict[str, Any]] = field(default_factory=dict)  # each has its share, models and settings

    def __post_init__(self) -> None:
        check_experiment(self.name, self.start, self.arms)


class Stream(Section, frozen=True):
    max_jump_days: Positive = 90.0  # a lone event further ahead than this does not move the clock
    id_horizon: Count = 1_000_000  # a repeated id counts once among this many events that have ids


class Refit(Section, frozen=True):
    min_events: Count = 1000
    growth: Positive = 0.5  # refit when new events reach this share of those that the last refit saw
    every_hours: Positive = 24.0  # on a live stream, refit at least this often if anything is new
    on_drift: bool = True


class Publish(Section, frozen=True):
    feeds: tuple[str, ...] = ("products", "follows", "ratings", "sites")
    k: Annotated[int, Meta(ge=1, le=MAX_K)] = 10
    debounce_seconds: Annotated[float, Meta(ge=0.001, le=86_400)] = 0.2
    recheck_hours: Annotated[float, Meta(ge=0.0001, le=8760)] = 24.0
    visitors: bool = False  # whether a view or a cart starts lists for someone who has none
    due_score: Share = 0.5  # the published `due` list holds the entries whose chance is above this
    due_days: Annotated[float, Meta(ge=0.01, le=3660)] = 7.0  # within so many days
    per_title: Annotated[int, Meta(ge=0, le=MAX_K)] = 1  # in any list, unless nothing else is left. 0: no limit
    # As in a request:
    exclude: tuple[str, ...] = ()
    category: tuple[str, ...] = ()
    tag: tuple[str, ...] = ()
    without_tag: tuple[str, ...] = ()
    min_price: float | None = None
    max_price: float | None = None
    store: str | None = None
    max_age_days: float | None = None
    boost: dict[str, float] | tuple[str, ...] = ()
    per_category: int | None = None
    offset: int | None = None

    def __post_init__(self) -> None:
        if unknown := set(self.feeds) - set(FEEDS):
            raise ValueError(f"there is no feed {min(unknown)!r}; choose from {', '.join(FEEDS)}")
        self.request()

    def request(self) -> Request:
        """What is asked for each published list, but for its user, feed and time."""
        wishes = {name: value for name, value in msgspec.structs.asdict(self).items() if value != ()}
        return parse_event(wishes | {"type": "request"}, 0)


class Input(Section, frozen=True):
    """How to read logs and frames."""

    type: str | None = None  # for rows that name none
    columns: dict[str, str] = field(default_factory=dict)  # field -> header; "" if no column holds the field
    map: dict[str, str] = field(default_factory=dict)  # a value of the type column -> event type, or "skip"
    sql: str | None = None  # a query of the logs, whose rows are read in their place
    time_format: str | None = None
    timezone: str = "UTC"
    encoding: str = "utf-8"
    decimal: Literal[".", ","] | None = None
    memory_mb: Annotated[int, Meta(ge=256, le=2**20)] = 384  # for reading and sorting; the rest goes to disk
    commit_seconds: Weight = 10.0  # between the commits of a replay


class Http(Section, frozen=True):
    host: str = "127.0.0.1"  # any but a loopback address needs `token`
    port: Annotated[int, Meta(ge=0, le=65_535)] = 8000  # 0 takes a free one
    token: str = ""  # may do anything
    read_token: str = ""  # may not post or erase
    backlog_mb: Positive = 16.0  # of published lists, for subscribers who lag or resume
    max_subscribers: Count = 256
    keep_alive_seconds: Count = 620  # it must be longer than a load balancer's, which is up to 600


class Storefront(Section, frozen=True):
    secret: str = ""  # signs visitors' tokens. There are none until it is set
    origins: tuple[str, ...] = ()  # of the shop's pages
    slots: tuple[str, ...] = ()  # that visitors may add to the report; with none, any few
    proxies: Annotated[int, Meta(ge=0, le=16)] = 0  # in front of the server, each adding to X-Forwarded-For
    user_per_minute: Annotated[int, Meta(ge=100, le=2**30)] = 300  # events and lists; one request may hold 100
    address_per_minute: Annotated[int, Meta(ge=100, le=2**30)] = 6000
    guests_per_minute: Count = 120  # for one address


class InputTopic(Section, frozen=True):
    """A topic in a shop's own format."""

    type: str | None = None  # for messages that name none
    columns: dict[str, str] = field(default_factory=dict)  # field -> the producer's name for it
    map: dict[str, str] = field(default_factory=dict)  # a value of the type column -> event type, or "skip"


class Kafka(Section, frozen=True):
    brokers: str = ""  # HOST:PORT, or several with commas
    prefix: Annotated[str, Meta(pattern=r"^[A-Za-z0-9._-]{1,200}$")] = "tiderec"  # of the topics and the group
    inputs: dict[str, InputTopic] = field(default_factory=dict)  # further topics to consume, by name
    schema_registry: str = ""  # its URL, for Avro, Protobuf and JSON Schema. It may hold a user and a password
    max_message_mb: Annotated[float, Meta(ge=1, le=64)] = 1.0  # that the topics take
    create_topics: bool = True
    partitions: Annotated[int, Meta(ge=1, le=1024)] | None = None  # of the events topic; a new one gets 12
    replicas: Annotated[int, Meta(ge=1, le=16)] | None = None  # of new topics; up to 3, as there are brokers
    session_seconds: Annotated[float, Meta(ge=1, le=1800)] = 10.0  # of silence, before a worker is replaced
    checkpoint_seconds: Positive = 10.0
    patience_seconds: Positive = 120.0  # with a partition that nobody reads, before the others go ahead of it
    snapshot_mb: Positive = 16.0  # of journal between snapshots, at least
    sampled_views: Count = 100_000  # a day, that every worker gets. The others go to their visitors' workers alone
    since: str | None = None  # for a new cluster: events that are already in Kafka and dated before this are left out
    skip_lost_input: bool = False  # go on although retention has removed unread events
    security_protocol: Literal["PLAINTEXT", "SSL", "SASL_PLAINTEXT", "SASL_SSL"] = "PLAINTEXT"
    sasl_mechanism: Literal["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER"] = "PLAIN"
    username: str = ""  # with OAUTHBEARER, the client's id
    password: str = ""  # and its secret
    token_url: str = ""  # for OAUTHBEARER: an OAuth 2 token endpoint
    token_scope: str = ""
    aws_region: str = ""  # for OAUTHBEARER, in place of an endpoint: that of a cluster on MSK with IAM
    sasl_extensions: dict[str, str] = field(default_factory=dict)  # sent with each token
    ca_file: str = ""
    cert_file: str = ""
    key_file: str = ""
    key_password: str = ""
    api_version: Annotated[str, Meta(pattern=r"^\d+(\.\d+)+$")] | None = None  # if kafka-python cannot tell it
    librdkafka: dict[str, str | int | bool] = field(default_factory=dict)  # further properties for the worker

    def __repr__(self) -> str:
        """Leaves out the secrets."""
        return f"Kafka(brokers={self.brokers!r}, prefix={self.prefix!r}, ...)"


class Settings(Section, frozen=True):
    state: str = "tiderec-state"
    seed: Annotated[int, Meta(ge=0, le=2**31)] = 0
    cache_mb: Positive = 256.0  # for shoppers' records; the rest stay in RocksDB
    models: Models = field(default_factory=Models)
    purchases: Purchases = field(default_factory=Purchases)
    follows: Follows = field(default_factory=Follows)
    ratings: Ratings = field(default_factory=Ratings)
    sites: Sites = field(default_factory=Sites)
    ranker: Ranker = field(default_factory=Ranker)
    impressions: Impressions = field(default_factory=Impressions)
    experiment: Experiment = field(default_factory=Experiment)
    stream: Stream = field(default_factory=Stream)
    currency: Currency = field(default_factory=Currency)
    refit: Refit = field(default_factory=Refit)
    publish: Publish = field(default_factory=Publish)
    input: Input = field(default_factory=Input)
    http: Http = field(default_factory=Http)
    storefront: Storefront = field(default_factory=Storefront)
    kafka: Kafka = field(default_factory=Kafka)


_MODEL_SECTIONS = {
    "products": ("purchases", "ranker"),
    "follows": ("follows", "ranker"),
    "ratings": ("ratings",),
    "sites": ("sites",),
}
_LEARNED_UNDER = (
    *("impressions", "experiment", "seed", "models", "stream", "currency"),
    *("purchases", "follows", "ratings", "sites", "ranker"),
)
_STRUCTURAL = (
    "purchases.lines_per_user",
    "purchases.history",
    "purchases.views",
)  # stored purchases are laid out by them
_OF_LISTS = {"impressions.learn", "impressions.explore", "impressions.fatigue"}  # which an arm may have its own of
_DEFAULTS = Settings()


def _flatten(tree: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Dotted names and values. A table that is itself a setting's value stays whole."""
    for key, value in tree.items():
        if isinstance(value, Mapping) and not prefix:
            yield from _flatten(value, f"{key}.")
        else:
            yield prefix + key, value


def names() -> list[str]:
    return [name for name, _ in _flatten(msgspec.to_builtins(_DEFAULTS))]


def gather(config: Path | str | None = None, flags: Mapping[str, Any] | None = None) -> Overrides:
    """What the file, the environment and the flags say, the later winning. A flag of None was not given."""
    given: Overrides = {}
    if config is not None:
        given.update(NO_EXPERIMENT)  # so that taking the section out of the file ends it
        try:
            given.update(_flatten(tomllib.loads(Path(config).read_text("utf-8-sig"))))
            if not _mentions_experiment(flags or {}):
                given[WRITTEN] = Path(config).stat().st_mtime_ns // 1_000_000
        except (OSError, ValueError) as error:
            raise SettingsError(f"cannot read the config file {config}: {error}") from None
    for name in names():
        if (value := os.environ.get("TIDEREC_" + name.replace(".", "_").upper())) is not None:
            given[name] = value
    for name, value in _flatten(flags or {}):
        if isinstance(value, dict) and isinstance(given.get(name), dict):
            given[name] |= value
        elif value is not None:
            given[name] = value
    return given | NO_EXPERIMENT if _ends_experiment(flags or {}) else given


def _mentions_experiment(flags: Mapping[str, Any]) -> bool:
    is_flagged = any(name in NO_EXPERIMENT and value is not None for name, value in _flatten(flags))
    return is_flagged or any(name.startswith("TIDEREC_EXPERIMENT_") for name in os.environ)


def written_ms(given: Mapping[str, Any], now_ms: int) -> int:
    """When the experiment in these overrides was written: now, unless a file gives it. 0 if they are silent on it."""
    return min(given.get(WRITTEN, now_ms), now_ms) if given.keys() & NO_EXPERIMENT.keys() else 0


def _ends_experiment(flags: Mapping[str, Any]) -> bool:
    return dict(_flatten(flags)).get("experiment.name", os.environ.get("TIDEREC_EXPERIMENT_NAME")) == ""


def build(given: Mapping[str, Any] | None = None) -> Settings:
    defaults = dict(_flatten(msgspec.to_builtins(_DEFAULTS)))
    tree: dict[str, Any] = {}
    for name, value in (given or {}).items():
        if name == WRITTEN:
            continue
        if name not in defaults:
            close = get_close_matches(name, defaults, 1) or [n for n in defaults if n.endswith(f".{name}")]
            raise SettingsError(f"there is no setting {name!r}" + (f"; did you mean {close[0]!r}?" if close else ""))
        if isinstance(value, str) and isinstance(defaults[name], tuple):
            value = [part.strip() for part in value.split(",") if part.strip()]
        if isinstance(value, str) and isinstance(defaults[name], dict):
            with suppress(msgspec.DecodeError):
                value = msgspec.json.decode(value)
        section, _, key = name.rpartition(".")
        (tree.setdefault(section, {}) if section else tree)[key] = value
    try:
        return msgspec.convert(tree, Settings, strict=False)
    except msgspec.ValidationError as error:
        raise SettingsError(f"bad setting: {str(error).replace('$.', '')}") from None


def learned_under(settings: Settings) -> Overrides:
    """The settings that a state keeps, so that the user need not repeat them."""
    return {n: v for n, v in _flatten(msgspec.to_builtins(settings)) if n.partition(".")[0] in _LEARNED_UNDER}


def with_learning(settings: Settings, stored: Mapping[str, Any]) -> Settings:
    """These settings, with those that a state keeps taken from `stored`."""
    kept = build(stored)
    return msgspec.structs.replace(settings, **{section: getattr(kept, section) for section in _LEARNED_UNDER})


def model_settings(settings: Settings, family: str) -> Overrides:
    """All that a feed's model depends on. When one of them changes, it is another model."""
    sections = ("seed", *_MODEL_SECTIONS[family])
    learning = learned_under(settings).items()
    return {n: v for n, v in learning if n.partition(".")[0] in sections or n == f"models.{family}"}


def arms(settings: Settings) -> dict[str | None, Settings]:
    """The variants that run side by side on one state, by name."""
    base = learned_under(settings) | NO_EXPERIMENT
    made = dict[str | None, Settings]()
    of_models = {name for family in _MODEL_SECTIONS for name in model_settings(settings, family)}
    for arm, table in settings.experiment.arms.items():
        own = arm_overrides(table)
        try:
            made[arm] = with_learning(settings, base | own)
        except SettingsError as error:
            raise SettingsError(f"in the arm {arm}: {error}") from None
        if shared := own.keys() - (of_models - {"seed", *_STRUCTURAL}) - _OF_LISTS:
            raise SettingsError(f"{min(shared)} is the same for all arms; take it out of the arm {arm}")
    return made or {None: settings}


def changes(before: Settings, after: Settings) -> dict[str, tuple[Any, Any]]:
    """Of the settings that a state keeps: those that differ, with both values."""
    old, new = learned_under(before), learned_under(after)
    return {name: (old[name], new[name]) for name in new if _spelled(new[name]) != _spelled(old[name])}


def resume(stored: Mapping[str, Any], given: Mapping[str, Any]) -> Settings:
    """The settings for continuing a state: those that it keeps, and over them those that the user gave."""
    settings = build({**stored, **given})
    changed = changes(build(stored), settings) if stored else {}
    if refused := [name for name in _STRUCTURAL if name in changed]:
        made = ", ".join(f"{name} = {changed[name][0]}" for name in refused)
        flags = as_flags(settings)
        raise SettingsError(
            f"this state was made with {made}, by which its purchases are laid out. To change that, rebuild it:\n"
            f"  tiderec export held.parquet --state {shlex.quote(settings.state)}\n"
            f"  tiderec replay held.parquet --state {shlex.quote(settings.state.rstrip('/') + '-rebuilt')}{flags}"
        )
    return settings


def as_flags(settings: Settings) -> str:
    """What gives a new state the same learning settings, each with a space before it."""
    changed = changes(_DEFAULTS, settings).items()
    return "".join(f" --set {shlex.quote(name + '=' + _spelled(value))}" for name, (_, value) in changed)


def _spelled(value: Any) -> str:
    if isinstance(value, dict):
        return msgspec.json.encode(value).decode()
    return ",".join(value) if isinstance(value, list | tuple) else str(value)
