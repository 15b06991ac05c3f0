"""Format 1, of release 0.1. What format 2 left to be converted on first use is converted here too."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from tiderec.compiled.numerics import Array
from tiderec.domains import Domain
from tiderec.domains.follows import Follows
from tiderec.domains.purchases import Purchases
from tiderec.schema import configuration
from tiderec.schema.kinds import Kind
from tiderec.state.clock import WITNESSES
from tiderec.state.columns import Column, ColumnStore
from tiderec.state.cuts import stamp_of
from tiderec.state.edges import EDGE, FOLLOWERS, FOLLOWING
from tiderec.state.graph import Graph
from tiderec.state.manifest import Layout, Manifest, StoredModel, recast
from tiderec.state.ragged import SPAN, Ragged, spread_out
from tiderec.state.records import HEAD, STORED_LINE, Parts, Role, tag_of
from tiderec.state.shop import Shop
from tiderec.state.statements import FROM_CATALOGUE, FROM_LINE
from tiderec.state.store import LOCAL, Source

LINE = np.dtype([("time", "<i8"), ("quantity", "<f4"), ("price", "<f4"), ("weight", "<f4"), ("item", "<i8")])
FIRST_HEAD = np.dtype(
    [
        ("purchases", "<i8"),
        ("basket_time", "<i8"),
        ("basket_lines", "<i4"),
        ("older", "<i4"),
        ("pace", "<f4"),
        ("is_open", "<i4"),
    ]
)


def stored_settings(source: Source) -> dict[str, Any]:
    return msgspec.json.decode(source.get(LOCAL + b"settings") or b"{}")


def manifest(settings: dict[str, Any], families: list[str]) -> Manifest:
    """Makes up the manifest that format 1 lacks. The tables of rating and site models are taken to be as declared."""
    described = msgspec.json.decode(Path(__file__).with_name("format1.json").read_bytes())
    made = Manifest(settings, settings, format=1)
    for group in described["columns"]:
        shape = [described["axes"].get(axis, axis) for axis in group["shape"]]
        made.columns |= dict.fromkeys(group["names"], msgspec.convert(group | {"shape": shape}, Layout))
    for family in families:
        made.models[family] = [StoredModel("", configuration.model_settings(configuration.build(settings), family))]
        made.models_made[family] = 1
    return made


def is_record(stored: bytes) -> bool:
    """Whether a record is in format 1.

    That begins with a count of purchases, and later ones with a mark ending in 0xFF.
    """
    return stored[7] == 0


def record(stored: bytes, settings: Mapping[str, Any]) -> Parts:
    """A shopper's record holds the numbers of the state's first model, in a layout that its settings give."""
    model = settings["models.products"]
    groups = settings["purchases.groups"]
    base = settings["purchases.group_model"] if model == "c-pimf" else model
    vectors = groups if model == "c-pimf" else 1
    tastes = 1 + settings["purchases.factors"] * vectors if base in ("mf", "utmf", "pimf") else 0
    groups = groups if model in ("ranker", "pimf", "c-pimf") else int(model != "top-pop")
    numbers = np.frombuffer(stored, np.float32, groups + tastes, FIRST_HEAD.itemsize)
    lines = np.frombuffer(stored, LINE, offset=FIRST_HEAD.itemsize + numbers.nbytes)
    sections = {tag_of("memberships"): numbers[:groups], tag_of("taste"): numbers[groups:]}
    head = recast(np.frombuffer(stored, FIRST_HEAD, 1), HEAD)
    return Parts(head, sections, np.array([len(lines), 0], np.int32), upgraded_lines(lines))


def upgraded_lines(old: Array) -> Array:
    """Returns lines of formats 1 and 2 as today's. A refund had the weight -1, and a part that it took had -2."""
    lines = recast(old, STORED_LINE)
    lines["role"][old["weight"] == -1] = Role.REFUND
    lines["role"][old["weight"] == -2] = Role.PART
    lines["weight"] = old["weight"].clip(min=0)
    return lines


def fitted_name(name: str) -> str:
    """Returns today's name for an array of a refit, which a cluster used to mark as the model's."""
    return name.removeprefix("model:")


def upgrade_clock(columns: ColumnStore) -> None:
    """The clock did not count the baskets that it had believed."""
    state = columns.by_name["clock"].data[0]
    if state["started"] and not state["baskets"]:
        state["baskets"] = 2 * WITNESSES


def upgrade_domain(domain: Domain) -> None:
    if isinstance(domain, Purchases):
        _upgrade_shop(domain.shop)
    if isinstance(domain, Follows) and "graph.hidden" in domain.columns.manifest.columns:
        _upgrade_graph(domain.graph)


def _upgrade_shop(shop: Shop) -> None:
    """An item's facts had no stamps, its price was the latest event's, and it was first seen at its first sale."""
    catalogue = shop.catalogue
    known = catalogue.vocabulary.known
    sales = catalogue.sales.data[:known]
    stamps = catalogue.fact_arrays.stamps[:known]
    stamps["title"][(catalogue.title.data[:known] > 0) & (stamps["title"] == 0)] = FROM_CATALOGUE
    unpriced = np.flatnonzero((stamps["price"] == 0) & (sales["price"] > 0))
    stamps["price"][unpriced] = FROM_LINE
    catalogue.fact_arrays.price[unpriced] = sales["price"][unpriced]
    sold = sales["first_time"] + FROM_LINE
    is_earlier = (sales["first_time"] > 0) & ((stamps["appeared"] == 0) | (sold < stamps["appeared"]))
    stamps["appeared"][is_earlier] = sold[is_earlier]
    unwitnessed = np.flatnonzero(sales["paid"][:, 0] == 0)  # the usual price stands for all three witnesses
    sales["paid"][unwitnessed] = sales["usual_price"][unwitnessed, None]


def _upgrade_graph(graph: Graph) -> None:
    """There was no index of follows, and each block was on both sides, without saying whose it is."""
    spans = Column(graph.columns, "accounts.hidden", SPAN, (), graph.accounts.known)
    users, edges = graph.cells_of(Ragged(spans, Column(graph.columns, "graph.hidden", EDGE, (), 0)))
    graph.take(graph.steps_between(Kind.BLOCK, users, edges["account"], edges["second"] * np.int64(1000)))
    for side, lists in ((FOLLOWING, graph.following), (FOLLOWERS, graph.followers)):
        owners, edges = graph.cells_of(lists)
        ends = (owners, edges["account"]) if side == FOLLOWING else (edges["account"], owners)
        places = graph.follows.make_room(*ends)
        follows = graph.follows.arrays.follows
        sizes = lists.spans.data["size"]
        follows["stamp"][places] = stamp_of(edges["second"] * np.int64(1000))
        follows["near"][places, side] = spread_out(np.zeros_like(sizes), sizes)
