"""The catalogue's facts settle by event time."""

import random

import numpy as np
import pytest

from tests.worlds import ask, buy, command, day, feed, ids, trained
from tiderec.compiled.jit import kernel
from tiderec.domains.purchases import Purchases
from tiderec.errors import EventError
from tiderec.schema.batch import Batch
from tiderec.schema.events import parse_event
from tiderec.schema.fields import MAX_VECTOR
from tiderec.state.baskets import STEP
from tiderec.state.statements import apply_facts


def catalogue_of(*parts):
    host = trained([], models__products="top-pop")
    for events in parts:
        feed(host, events)
    return host.engine._domains["products"].catalogue


def facts_of(catalogue, item):
    row = catalogue.vocabulary.row(item)
    return {
        "title": catalogue.title_of(row),
        "category": catalogue.categories.name(catalogue.category.data[row]),
        "price": str(catalogue.prices(row)),
        "tags": catalogue.tag_names.names(catalogue.tags[row].tolist()),
        "vector": catalogue.vectors[row].tolist(),
        "first": catalogue.first_times(row),
        "stock": catalogue.stock_of(row),
        "group": catalogue.group_of(row),
        "attributes": catalogue.attributes_of(row),
        "store prices": catalogue.local_prices_of(row),
        "gone": [bool(catalogue.unavailable(store)[row]) for store in (None, "A", "B")],
    }


def statements(draw):
    choices = {
        "title": ["Lamp", "Desk lamp", "Mug"],
        "category": ["home", "light", "sale"],
        "price": [0, 2.5, 9],
        "tags": [[], ["red"], ["tall", "red", "new"]],
        "vector": [[], [1.0, 2.0], [0.5] * 5],
        "available": [True, False],
        "store": ["A", "B"],
        "group": ["lamps", "mugs"],
        "attributes": [{}, {"brand": "Lux"}, {"url": "/p/1", "sizes": [1, 2]}],
    }
    for on in range(60):
        item, fields = draw.choice("xyz"), {name: draw.choice([None, *values]) for name, values in choices.items()}
        if item != "z" and draw.random() < 0.5:
            yield command("item", on, item=item, **fields)
        else:
            yield buy(f"u{on}", item, on // 15, **fields)


@pytest.mark.parametrize("seed", range(5))
def test_any_order_and_split_gives_the_same_catalogue(seed):
    draw = random.Random(seed)
    events = list(statements(draw))
    shuffled, cut = draw.sample(events, len(events)), draw.randrange(len(events))
    first, second = catalogue_of(events), catalogue_of(shuffled[:cut], shuffled[cut:])
    mirrored = Purchases.blank(trained([], models__products="top-pop").engine.settings).catalogue
    mirrored.mirror(second)
    for item in "xyz":
        assert facts_of(first, item) == facts_of(second, item) == facts_of(mirrored, item)


def test_the_catalogue_outranks_a_later_order_line_which_still_fills_gaps():
    listed = command("item", 0, item="lamp", category="lighting", price=20)
    facts = facts_of(catalogue_of([listed, buy("ann", "lamp", 5, category="home", price=15, title="Lamp")]), "lamp")
    assert (facts["category"], facts["price"], facts["title"], facts["first"]) == ("lighting", "20.0", "Lamp", day(0))


@pytest.mark.parametrize(
    ("said", "gone"),
    [
        ([("B", False)], [False, False, True]),
        ([("B", False), (None, True)], [False, False, True]),
        ([("B", False), ("B", True)], [False, False, False]),
        ([("B", True), (None, False)], [True, True, True]),
        ([(None, False), ("A", True)], [True, False, True]),
    ],
)
def test_stock_is_by_store(said, gone):
    events = [command("item", on, item="mug", store=store, available=it) for on, (store, it) in enumerate(said)]
    assert facts_of(catalogue_of(events), "mug")["gone"] == gone


def test_only_a_real_change_of_content_is_reported():
    catalogue = catalogue_of([command("item", 5, item="mug", title="Mug", tags=["a", "b"], vector=[1, 2])])

    def changes(on, **fields):
        batch, steps = Batch.of([parse_event(command("item", on, item="mug", **fields))]), np.zeros(1, STEP)
        steps["item"], steps["time"], steps["kind"], steps["price"] = 1, day(on), batch.rows["kind"], 3
        stated = catalogue.prepare(batch, steps)
        return bool(_apply(catalogue.fact_arrays, stated, steps))

    assert not changes(6, title="Mug", tags=["b", "a"], vector=np.array([1, 2]), available=False)
    assert not changes(1, title="Cup", tags=[], vector=[3])
    assert all(changes(7, **one) for one in ({"title": "Cup"}, {"tags": ["a"]}, {"vector": [1, 3]}, {"category": "c"}))


@kernel
def _apply(facts, stated, steps):
    return apply_facts(facts, stated, steps[0])


@pytest.mark.parametrize("vector", [[1, "x"], [float("nan")], [1e40], [[1]], [True], "1,2", [0.0] * (MAX_VECTOR + 1)])
def test_a_bad_vector_is_rejected(vector):
    with pytest.raises(EventError, match="vector"):
        parse_event(command("item", 0, item="mug", vector=vector))


def test_a_price_with_a_store_holds_there_alone():
    prices = [command("item", 0, item="mug", price=9), command("item", 1, item="mug", price=2.55, store="outlet")]
    host = trained([*prices, buy("ann", "mug", 2)], models__products="top-pop")
    assert [ids(ask(host, max_price=5, store=store)) for store in (None, "outlet", "town")] == [[], ["mug"], []]
    item = host.engine.describe_item("mug")
    assert (item.price, item.store_prices, item.stores) == (9, {"outlet": 2.55}, {})


def offered(catalogue, store=None):
    rows = catalogue.vocabulary.present()
    return set(catalogue.vocabulary.names(rows[~catalogue.unavailable(store)[rows]].tolist()))


@pytest.mark.parametrize("seed", range(3))
def test_after_a_whole_catalogue_only_catalogued_items_are_offered_in_any_order_of_arrival(seed):
    events = [
        *(command("item", 1, item=item) for item in ("kept", "dropped", "back", "recalled")),
        command("item", 2, item="recalled", available=False),
        *(command("item", 3, item=item) for item in ("kept", "recalled")),
        command("catalogue", 3),
        command("item", 4, item="dropped", store="A", available=True),
        *(command("item", 4, item=item, title=item) for item in ("back", "new")),
        command("view", 5, user="bot", item="wp-login.php"),
    ]
    random.Random(seed).shuffle(events)
    catalogue = catalogue_of(events, [command("item", 6, item="dropped", price=3)])
    assert offered(catalogue) == offered(catalogue, "A") == {"kept", "back", "new"}


def test_a_whole_catalogue_whose_count_is_under_half_withdraws_nothing():
    listed = [command("item", 1, item=f"i{number}") for number in range(10)]
    for count, left in ((4, 10), (5, 5)):
        again = [command("item", 2, item=f"i{number}") for number in range(count)]
        assert len(offered(catalogue_of(listed, [*again, command("catalogue", 2, count=count)]))) == left


ENGRAVED = {"title": "Ring for Annabel", "category": "Annabel's gifts"}


def stored_bytes(host):
    host.commit()
    return b"".join(host.store.values.values())


@pytest.mark.parametrize(
    ("others", "title"),
    [
        ([], None),
        ([buy("bob", "ring", 1, title="Ring")], "Ring"),
        ([buy("bob", "ring", 3, title="Ring")], "Ring"),
        ([command("item", 0, item="ring", title="Gold ring")], "Gold ring"),
    ],
)
@pytest.mark.parametrize("is_late", [False, True])
def test_words_that_only_an_erased_person_gave_go_with_them(others, title, is_late):
    hers = [buy("ann", "ring", 2, **ENGRAVED)]
    host = trained([*(others + hers if is_late else hers + others), buy("cy", "ring", 4)], models__products="top-pop")
    assert b"Annabel" in stored_bytes(host)
    feed(host, [command("erase", 5, user="ann")])
    assert [entry.title for entry in ask(host, "stranger").items] == [title]
    assert host.engine.describe_item("ring").category is None
    assert b"Annabel" not in stored_bytes(host)


def test_a_published_list_that_held_an_erased_title_is_published_again():
    host = trained([], publish=True, models__products="top-pop")
    events = [buy("ann", "ring", 1, **ENGRAVED), buy("bob", "ring", 1.1), buy("cy", "tea", 1.2), command("tick", 1.3)]
    assert "Annabel" in str([one for one in feed(host, events) if one.user == "cy"])
    [again] = [one for one in feed(host, [command("erase", 1.4, user="ann"), command("tick", 1.5)]) if one.user == "cy"]
    assert "ring" in str(again) and "Annabel" not in str(again)


def test_words_stay_until_the_last_who_gave_them_is_erased():
    host = trained([buy(user, "ring", 1, **ENGRAVED) for user in ("ann", "bob")], models__products="top-pop")
    for user, title in (("ann", ENGRAVED["title"]), ("bob", None)):
        feed(host, [command("erase", 5, user=user)])
        assert host.engine.describe_item("ring").title == title


def test_words_from_before_givers_were_noted_go_with_whoever_gave_them_last():
    host = trained([buy("bob", "mug", 1, title="Mug"), buy("ann", "ring", 2, **ENGRAVED), buy("ann", "mug", 3)])
    for words in host.engine._domains["products"].catalogue.words:
        words.givers.data[:] = 0
    feed(host, [command("erase", 5, user="ann")])
    assert [host.engine.describe_item(item).title for item in ("ring", "mug")] == [None, "Mug"]
