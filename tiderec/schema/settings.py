"""Every setting, typed, by section. `configuration` loads them."""

from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, field

from tiderec.schema.arms import check_experiment
from tiderec.schema.currency import Currency
from tiderec.schema.events import Request, parse_event
from tiderec.schema.feeds import FEEDS
from tiderec.schema.fields import MAX_K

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
    sampled_events: Count = 100_000  # of buying and of looking, that every worker gets each minute or day of a backlog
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
