"""What purchase events do to a shopper's record and lists."""

import pytest

from tests.worlds import ask, buy, command, day, feed, ids, trained, two_tastes


def held(host, user):
    return [(line["item"], line["quantity"]) for line in host.engine.describe(user)["history"]]


def test_reads_see_the_lines_of_an_open_basket():
    host = trained([*two_tastes(users=10), buy("ann", "i0", 70)])
    assert ids(host.engine.recommend("ann", "buy-again")) == ["i0"]
    assert "i0" not in ids(host.engine.recommend("ann", "discover", k=100))


@pytest.mark.parametrize(
    ("quantity", "left"),
    [(None, [("ink", 2), ("pen", 1)]), (1, [("ink", 2), ("ink", 2), ("pen", 1)]), (4, [("ink", 1), ("pen", 1)])],
)
def test_a_refund_takes_back_the_latest_purchase(quantity, left):
    events = [buy("ann", "ink", 0, quantity=2), buy("ann", "ink", 1, quantity=3), buy("ann", "pen", 2)]
    host = trained([*events, command("refund", 3, user="ann", item="ink", quantity=quantity)])
    assert held(host, "ann") == left
    assert host.engine.describe("ann")["purchases"] == len(left)


def test_a_refunded_item_is_new_again_and_less_popular():
    events = [buy(user, "lamp", 0) for user in "abc"] + [buy(user, "desk", 1) for user in "ab"]
    host = trained(events)
    assert ids(host.engine.recommend("stranger")) == ["lamp", "desk"]
    feed(host, [command("refund", 2, user=user, item="lamp") for user in "ab"])
    assert ids(host.engine.recommend("stranger")) == ["desk", "lamp"]
    assert ids(host.engine.recommend("a", "discover")) == ["lamp"]


def test_items_beyond_the_line_limit_still_count_as_bought():
    events = [buy("ann", f"i{number}", number / 10) for number in range(100)] + [buy("bob", "other", 11)]
    host = trained(events, purchases__lines_per_user=16)
    assert len(held(host, "ann")) <= 16
    assert ids(host.engine.recommend("ann", "discover")) == ["other"]
    assert len(ids(host.engine.recommend("ann", "buy-again", k=1000))) == 100


def test_a_list_for_a_past_time_ignores_the_shoppers_later_purchases():
    host = trained([*two_tastes(users=10), buy("ann", "i0", 61), buy("ann", "i0", 65), buy("bob", "i1", 66)])
    (entry,) = host.engine.recommend("ann", "buy-again", at=day(63)).items
    assert entry.reason == "you bought this 2 days ago"


def test_a_stranger_gets_a_full_list_that_says_what_it_is():
    answer = trained(two_tastes(users=10)).engine.recommend("stranger")
    assert (answer.model, len(answer.items)) == ("top-pop", 10)


def test_similar_items_keep_to_the_category_though_others_share_buyers():
    host = trained(two_tastes())
    similar = ask(host, feed="similar", items=["i4"]).items
    assert [int(entry.id[1:]) % 4 for entry in similar] == [0] * 9
    assert "i4" not in [entry.id for entry in similar]
    assert similar[0].reason == "same category"
    assert ask(host, feed="similar", items=["unknown"]).items == []


def test_similar_items_do_not_give_away_one_persons_basket():
    events = [buy("ann", "rare", 0), buy("ann", "secret", 0)] + [buy(user, "tea", 1) for user in "bcd"]
    assert ask(trained(events), feed="similar", items=["rare"]).items == []


def test_similar_is_short_where_little_is_alike_but_ranks_all_candidates():
    events = [buy(f"u{user}", "bananas", user / 10, category="fruit") for user in range(50)]
    events += [buy("ann", kit, 6, category="testing kits") for kit in ("kit", "other-kit")]
    host = trained(events)
    assert ids(ask(host, feed="similar", items=["kit"])) == ["other-kit"]
    assert ids(ask(host, feed="similar", items=["kit"], boost={"bananas": 100})) == ["other-kit"]
    assert ids(ask(host, feed="similar", items=["kit"], candidates=["bananas", "other-kit"])) == [
        "other-kit",
        "bananas",
    ]


def test_a_word_in_common_does_not_make_a_substitute_of_another_category():
    titles = {
        "magazine": "Mens weekly magazine",
        "digest": "Weekly magazine digest",
        "cologne": "Mens skin care cologne",
    }
    titles |= {f"other-{number}": f"thing{number}" for number in range(20)}
    host = trained([command("item", 0, item=item, title=title, category=item) for item, title in titles.items()])
    assert ids(ask(host, feed="similar", items=["magazine"])) == ["digest"]


@pytest.mark.parametrize(("daily", "first"), [(3, "rice"), (1500, "offer")])
def test_only_a_busy_shops_popular_list_follows_the_last_day(daily, first):
    sales = [(on, "offer" if on == 19 else "rice", user) for on in range(20) for user in range(daily)]
    host = trained([buy(f"u{on}-{user}", item, on) for on, item, user in sales])
    assert ids(host.engine.recommend("stranger"))[0] == first


def test_loading_a_catalogue_brings_on_few_refits():
    host = trained([command("item", 0, item=f"i{number}") for number in range(40_000)])
    assert host.engine.summary()["feeds"]["products"]["refits"] < 12
