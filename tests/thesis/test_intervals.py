"""Algorithm 2 and Eq. 4.6-4.8 of the thesis, against its worked examples and a slow, obvious version."""

import math
from collections import Counter, defaultdict

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.worlds import buy, command, day, trained
from tiderec.compiled.jit import kernel
from tiderec.models.base import Resolved
from tiderec.models.purchases.thesis.features import Origin
from tiderec.models.purchases.thesis.timing import own_days
from tiderec.state.intervals import usual_days

WINDOW = 20
EXAMPLE = [("i3", 1), ("i4", 8), ("i2", 13), ("i5", 16), ("i2", 18), ("i1", 22)]
TABLE_4_1 = {("i1", "i2"): 15, ("i1", "i3"): 5.7, ("i1", "i4"): 13, ("i1", "i5"): 18.5}
TABLE_4_1 |= {("i3", "i2"): 11, ("i3", "i4"): 7, ("i3", "i5"): 13.5}

histories = st.lists(st.tuples(st.sampled_from("abcde"), st.integers(0, 12).map(lambda n: 5 * n)), max_size=25)
crowds = st.dictionaries(st.sampled_from(["u1", "u2", "u3"]), histories, min_size=1)


@kernel
def own_days_of(traces, lines, source, target, window_ms):
    return own_days(traces, lines, source, target, window_ms)


@kernel
def usual_days_of(table, row, place, memberships):
    return usual_days(table, row, place, memberships)


def records(history):
    """(from, to, days, count): each purchase, paired with the next purchase of each item, if it is its own latest."""
    instants, found = sorted({on for _, on in history}), []
    for source, start in sorted(set(history)):
        for target in sorted({item for item, _ in history}):
            stop = min((on for item, on in history if item == target and on > start), default=math.inf)
            if stop - start <= WINDOW and not any(item == source and start < on < stop for item, on in history):
                found.append((source, target, stop - start, instants.index(stop) - instants.index(start)))
    return found


def means(found):
    sums = defaultdict(lambda: np.zeros(2))
    for source, target, days, count in found:
        sums[source, target] += np.array([days, 1]) / math.log2(2 + count)
    return {pair: days / weight for pair, (days, weight) in sums.items()}


def shop_of(crowd, **settings):
    """Lines of one instant are ordered by item, so that baskets interleave."""
    lines = sorted((on, item, user) for user, history in crowd.items() for item, on in history)
    events = [command("item", 0, item="a"), *(buy(user, item, on) for on, item, user in lines)]
    settings = {"purchases__window_days": WINDOW, "purchases__pair_support": 1} | settings
    host = trained(events, models__products="pimf", **settings)
    host.engine.close_baskets()
    return host.engine._domains["products"]


def pooled(shop):
    table, name = shop.model.features.intervals.items.arrays, shop.vocabulary.name
    return {
        (name(source), name(table.successors[row, place])): float(pair["days"] / pair["weight"])
        for row, (source, used, _) in enumerate(table.rows.tolist())
        for place, pair in enumerate(table.pairs[row, :used])
    }


def features(shop, user, on):
    shop.model.propose(Resolved("products", day(on), 10, None, user=shop.model.locate(user)))
    table = shop.model.features.arrays.by_label
    return {shop.vocabulary.name(one["label"]): one.copy() for one in table.rows[1 : table.size[0] + 1]}


def test_the_slow_version_gives_the_records_of_the_worked_example():
    found = records(EXAMPLE)
    assert {("i3", "i4", 7, 1), ("i2", "i2", 5, 2), ("i5", "i2", 2, 1), ("i3", "i2", 12, 2)} <= set(found)
    assert {source: days for source, target, days, _ in found if target == "i1"} == {"i2": 4, "i5": 6, "i4": 14}


def test_the_worked_example():
    intervals = pooled(shop_of({"u1": EXAMPLE}))
    assert intervals == pytest.approx(means(records(EXAMPLE)))
    assert intervals["i3", "i2"] == pytest.approx(12) and ("i3", "i1") not in intervals


@given(crowds)
def test_pooled_intervals_equal_the_slow_version(crowd):
    expected = means(record for history in crowd.values() for record in records(history))
    assert pooled(shop_of(crowd)) == pytest.approx(expected, rel=1e-4)


@given(histories.filter(len))
def test_own_intervals_equal_the_slow_version(history):
    shop, found = shop_of({"u1": history}), {}
    known = features(shop, "u1", 60)
    traces, lines = shop.model.features.arrays.traces, shop.cache.lines(shop.model.locate("u1"))
    for source, target in ((source, target) for source in known for target in known):
        ends = known[source]["last"], known[target]["last"]
        if days := own_days_of(traces, lines, *map(int, ends), day(WINDOW) - day(0)):
            found[source, target] = days
    assert found == pytest.approx(means(records(history)), rel=2e-3)
    assert {item: fact["bought"] for item, fact in known.items()} == Counter(item for item, _ in set(history))


@pytest.mark.parametrize(("on", "item"), [(24, "i4"), (27, "i2"), (29, "i5")])
def test_what_is_most_due_by_table_4_1(on, item):
    crowd = {
        f"{source}{target}-{number}": [(source, 0), (target, days)]
        for (source, target), days in TABLE_4_1.items()
        for number in range(20)
    }
    bought = {"i1": 11, "i3": 16}
    known = features(shop_of(crowd | {"u5": bought.items()}), "u5", on)
    assert max(known, key=lambda name: known[name]["due"]) == item
    factors = [1 / math.log2(abs(on - bought[i] - days) + 2) for (i, j), days in TABLE_4_1.items() if j == item]
    trust = 1 - 4 / 3 / (20 / math.log2(3) + 1)  # twenty equal gaps, and the one random gap that every pair is given
    assert known[item]["due"] == pytest.approx(trust * max(factors), rel=2e-3)


def test_a_pair_counts_once_enough_people_share_it():
    def due_with(people):
        crowd = {f"u{number}": [("a", 0), ("b", 5)] for number in range(people)}
        return "b" in features(shop_of(crowd | {"asker": [("a", 10)]}, purchases__pair_support=3), "asker", 15)

    assert not due_with(2) and due_with(4)


def test_a_shoppers_own_interval_comes_before_the_pooled_one():
    crowd = {f"u{number}": [("a", 0), ("b", 15)] for number in range(5)}
    shop = shop_of(crowd | {"quick": [("a", 0), ("b", 2), ("a", 30)], "new": [("a", 30)]})
    own, borrowed = features(shop, "quick", 31)["b"], features(shop, "new", 31)["b"]
    assert (own["origin"], own["usual"]) == (Origin.OWN, pytest.approx(2))
    assert (borrowed["origin"], borrowed["usual"]) == (Origin.POOLED, pytest.approx((5 * 15 + 2) / 6))


def test_the_intervals_of_similar_shoppers_count_double():
    """Eq. 4.7, with the first group alone having been seen."""
    table = shop_of({"u1": [("a", 0), ("b", 4)]}).model.features.intervals.items.arrays
    table.pairs["weight"][1, 0] *= 2  # and someone of no group, who took 10 days
    table.pairs["days"][1, 0] *= 14 / 4
    alike, unlike = np.eye(6, dtype=np.float32)[:2]
    assert (usual_days_of(table, 1, 0, alike), usual_days_of(table, 1, 0, unlike)) == pytest.approx((6, 7))
