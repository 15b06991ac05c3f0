"""The cart and the next view."""

import json
import random
from collections import Counter

import numpy as np
import pytest
from typer.testing import CliRunner

from tests.evaluation.trials import asked, key, trial_of
from tests.worlds import command, in_order
from tiderec.cli import app
from tiderec.errors import LogError
from tiderec.evaluation.baselines import BASELINES, BY_PROTOCOL
from tiderec.evaluation.metrics import Marks
from tiderec.evaluation.specs import with_requests


def kits(seed=0):
    """Strangers each buy one of thirty kits of four items, or now and then a single item."""
    draw, events = random.Random(seed), []
    for n in range(600):
        kit, parts = draw.randrange(30), range(4 if n % 5 else 1)
        events += [command("purchase", n / 10, user=f"u{n}", item=f"k{kit}-{part}") for part in parts]
    return events


def walks(seed=0):
    """Visitors go from page to page along a ring of sixty items."""
    draw, events = random.Random(seed), []
    for n in range(400):
        first = draw.randrange(60)
        events += [
            command("view", n / 10 + step / 30, user=f"u{n}", item=f"i{(first + step) % 60}") for step in range(3)
        ]
    return in_order(events)


def ndcg(trial, name):
    return Marks(trial, BASELINES["products"][name](trial)).figures()["ndcg@10"]


def test_half_of_a_basket_is_named_and_the_rest_is_wanted():
    trial = trial_of(kits(), protocol="cart")
    requests = {int(e.id): e for batch in with_requests(trial) for e in batch.events() if e.type == "request"}
    lists = BASELINES["products"]["personal-frequency"](trial)
    for number, user, before, wanted in asked(trial):
        cart = requests[number].items
        assert (len(cart), len(wanted), len({*cart, *wanted})) == (2, 2, 4)
        assert user not in {event.user for event in before}
        assert not set(map(key, cart)) & set(lists[number].tolist())
    assert ndcg(trial, "co-occurrence") > 0.99 and ndcg(trial, "personal-frequency") < 0.3
    assert ndcg(trial, "recency-cart") > 0.99


def test_a_log_of_views_is_tested_on_the_next_one():
    trial = trial_of(walks())
    assert (trial.plan.protocol, trial.log.feed) == ("next", "discover")
    lists = BASELINES["products"]["co-occurrence"](trial)
    for number, user, before, [wanted] in asked(trial):
        seen = [event.item for event in before if event.user == user]
        assert seen and wanted == f"i{(int(seen[-1][1:]) + 1) % 60}"
        assert not set(map(key, seen)) & set(lists[number].tolist())
    assert ndcg(trial, "co-occurrence") > 0.7 and ndcg(trial, "recency-trending") < 0.3
    assert ndcg(trial, "sequential-rules") > 0.95 and ndcg(trial, "session-blend") > 0.7


def test_the_blend_finds_an_unsold_item_by_its_title_once_the_title_is_known():
    def events(titled_on):
        both = [(n, part) for n in range(200) for part in (0, 1)]
        known = [command("item", 0, item=f"{n}-{part}") for n, part in both]
        titles = [command("item", titled_on, item=f"{n}-{part}", title=f"Saga{n} part {part}") for n, part in both]
        views = [command("view", 1 + n / 10 + part / 30, user=f"u{n}", item=f"{n}-{part}") for n, part in both]
        return in_order(known + titles + views)

    assert ndcg(trial_of(events(titled_on=0)), "session-blend") > 0.99
    assert ndcg(trial_of(events(titled_on=99)), "session-blend") < 0.1


@pytest.mark.parametrize(
    ("protocol", "name"),
    [(protocol, name) for protocol, names in BY_PROTOCOL.items() for name in names if "," not in name],
)
def test_a_baseline_sees_nothing_after_its_question(protocol, name):
    events = walks() if protocol == "next" else kits()
    trial = trial_of(events, protocol=protocol)
    lists = BASELINES["products"][name](trial)
    cut = int(np.median(trial.scored["place"]))
    last_ms = events[cut]["time"]
    renamed = [event | {"item": "other" + event["item"]} if event["time"] > last_ms else event for event in events]
    other = trial_of(renamed, protocol=protocol)
    early = np.flatnonzero(trial.scored["time"] <= last_ms)
    later = BASELINES["products"][name](other)[np.flatnonzero(other.scored["time"] <= last_ms)]
    assert len(early) > 20 and (lists[early][:, :2] == later[:, :2]).all()


def test_discover_is_not_asked_for_what_the_user_has_looked_at():
    purchases = kits()
    looks = [one | {"type": "view", "time": one["time"] - 1} for one in purchases if one["item"].endswith("0")]
    trial = trial_of(in_order(purchases + looks), "discover")
    assert {item[-1] for *_, wanted in asked(trial) for item in wanted} == set("123")
    with pytest.raises(LogError, match="discover and products"):
        trial_of(purchases, "buy-again", protocol="next")


@pytest.mark.parametrize(("events", "flags"), [(kits(), ["--protocol", "cart"]), (walks(), [])], ids=["cart", "next"])
def test_the_ranker_is_compared_with_it(tmp_path, events, flags):
    (tmp_path / "log").write_text("".join(json.dumps(event) + "\n" for event in events))
    words = ["evaluate", str(tmp_path / "log"), *flags, "--model", "ranker", "--report", str(tmp_path / "report.html")]
    result = json.loads(CliRunner().invoke(app, [*words, "--json"], catch_exceptions=False).stdout)
    figures = {row["name"]: row["metrics"]["ndcg@10"] for row in result["rows"]}
    rivals = BY_PROTOCOL["cart" if flags else "next"]
    assert figures[result["against"]] == max(figures[name] for name in rivals)
    assert figures["ranker"] > 2 * figures["personal-frequency"]


def test_weighted_ndcg_pays_little_for_a_best_seller():
    trial = trial_of(
        in_order(kits() + [command("purchase", n / 10, user=f"u{n}", item="bag") for n in range(600)]),
        protocol="together",
    )
    assert all(len(cart) == 1 for cart in trial.carts.values())
    lists = np.zeros((len(trial.questions), trial.depth), np.int64)
    lists[:, 0] = key("bag")
    sales = Counter(trial.log.acts.item.tolist())
    gained = best = 0
    for span in trial.truth_spans:
        wanted = trial.truth["item"][span].tolist()
        gains = sorted(((sales[item] + 30) ** -0.75 for item in wanted), reverse=True)
        gained += (key("bag") in wanted) * 630**-0.75
        best += sum(gain / np.log2(place + 2) for place, gain in enumerate(gains))
    figures = Marks(trial, lists).figures()
    assert figures["weighted_ndcg@10"] == pytest.approx(gained / best)
    assert figures["weighted_ndcg@10"] < figures["ndcg@10"] / 3


def test_the_command_tests_the_together_feed(tmp_path):
    (log := tmp_path / "log.jsonl").write_text("\n".join(map(json.dumps, kits())))
    command_line = ["evaluate", str(log), "--feed", "together", "--model", "together"]
    result = json.loads(CliRunner().invoke(app, [*command_line, "--json"]).stdout)
    figures = {row["name"]: row["metrics"][result["headline"]] for row in result["rows"]}
    assert result["headline"] == "weighted_ndcg@10"
    assert figures.keys() == {"together", "same-basket", "same-basket,power=0"} and min(figures.values()) > 0.9
    assert "Weighted" in CliRunner().invoke(app, [*command_line, "--report", str(tmp_path / "report.html")]).stdout
    assert "Weighted NDCG" in (tmp_path / "report.html").read_text()
