"""Which model serves whom, what sinks for them, and how an experiment starts, changes and ends."""

import pytest

from tests.experiments.shops import ARMS, SPRING, arm, click, shown, user_in
from tests.worlds import ask, buy, command, day, feed, ids, in_order, trained, two_circles, two_tastes
from tiderec import Recommender
from tiderec.errors import SettingsError
from tiderec.schema.arms import arm_of
from tiderec.workers.durable import DurableEngine

USERS = [f"u{number}" for number in range(30)]
SHOP = two_tastes(users=len(USERS))
ANN, BOB = user_in("ranked"), user_in("control")


def experiment(**arms):
    return {"experiment.name": "spring", "experiment.arms": arms}


def scored(host, user, feed="products"):
    one = host.engine.recommend(user, feed)
    return one.model, one.items


def test_arms_follow_their_shares_and_owe_nothing_to_another_experiments():
    users, shares = list(map(str, range(20_000))), {"a": 0.7, "b": 0.0, "c": 0.3}
    spring, summer = ({user for user in users if arm_of(user, name, shares) != "a"} for name in ("spring", "summer"))
    assert (len(spring), len(spring & summer)) == pytest.approx((6000, 1800), rel=0.05)
    assert {arm_of(user, "spring", shares) for user in users} == {"a", "c"}


def test_each_arm_gets_what_its_model_and_settings_give_alone():
    arms = {"control": {"products": "top-pop", "follows": "fof"}, "ranked": {"ranker": {"effort": 2}}}
    events = [*two_circles(users=30, each=5), *SHOP]
    both = trained(events, **experiment(**arms))
    alone = {
        "control": trained(events, models__products="top-pop", models__follows="fof"),
        "ranked": trained(events, ranker__effort=2),
    }
    for user in USERS:
        assert both.engine.recommend(user, "products").arm == arm(user)
        for name in ("products", "discover", "follows"):
            assert scored(both, user, name) == scored(alone[arm(user)], user, name)
    assert alone["ranked"].engine.recommend(ANN).arm is None


def test_arms_that_agree_share_one_model_and_none_gives_empty_lists():
    shop = Recommender(experiment={"name": "spring", "arms": {"a": {}, "b": {}, "old": {"products": "none"}}})
    shop.learn_many(SHOP)
    lists = list(shop.recommend_all())
    assert {(one.arm, one.model, len(one.items)) for one in lists} == {
        ("a", "ranker", 10),
        ("b", "ranker", 10),
        ("old", "none", 0),
    }
    assert lists == [shop.recommend(one.user) for one in lists]
    assert (nobody := shop.recommend(items=["i1"])).arm is None and nobody.items
    stores = [trained(SHOP, **settings) for settings in ({}, experiment(a={}, b={}, old={"products": "none"}))]
    for host in stores:
        host.commit()
    assert stores[1].store.values.keys() - stores[0].store.values.keys() == {b"s/impressions"}


@pytest.mark.parametrize(
    ("arms", "cause"),
    [
        ({}, "has a name, and from 1 to 16 tables"),
        ({"a": {"share": 0.5}, "b": {"share": 0.3}}, "add up to 0.8"),
        ({"a": {"share": "half"}}, "number from 0 to 1"),
        ({"a b": {}}, "an arm's name"),
        ({"a": {"products": "best"}}, "no model 'best'"),
        ({"a": {"ranker": {"efort": 1}}}, "in the arm a: there is no setting 'ranker.efort'"),
        ({"a": {"purchases.history": 9}}, "same for all arms"),
        ({"a": {"per_category": 0}}, "in the arm a, per_category"),
        ({"a": {"publish": {"k": 3}}}, "same for all arms"),
    ],
)
def test_a_bad_experiment_is_refused_before_any_folder_is_made(tmp_path, arms, cause):
    with pytest.raises(SettingsError, match=cause):
        DurableEngine(tmp_path / "state", experiment(**arms))
    assert not (tmp_path / "state").exists()


def test_it_starts_ends_resumes_and_changes_on_one_state(tmp_path, caplog):
    spring = '[experiment]\nname = "spring"\narms.control.products = "top-pop"\narms.ranked = {}'
    plain = "cache_mb = 64"

    def saved(text):
        (tmp_path / "shop.toml").write_text(text)
        return tmp_path / "shop.toml"

    def visit(on, **options):
        with Recommender(tmp_path / "state", **options) as shop:
            shop.learn_many([*SHOP * (on == 61), shown(ANN, ["i1"], on), buy(ANN, "i1", on + 0.5, price=1)])
            made, lists = shop.report(), [shop.recommend(user) for user in (ANN, BOB)]
        return [(one.arm, one.model) for one in lists], made.revenue, made.arms and made.arms["ranked"].revenue

    without, within = [(None, "ranker")] * 2, [("ranked", "ranker"), ("control", "top-pop")]
    assert visit(61) == (without, 1, {})
    assert visit(62, config=saved(spring)) == (within, 2, 1)
    assert visit(63) == (within, 3, 2)
    assert Recommender(tmp_path / "state", config=saved(plain), read_only=True).report().is_running
    assert visit(64, config=saved(plain)) == (without, 4, 2) and "'spring' has ended" in caplog.text
    assert visit(65, config=saved(spring)) == (within, 5, 3)
    assert visit(66, experiment={"name": "spring", "arms": {"control": {"share": 0}, "ranked": {}}})[1:] == (6, 1)
    assert "counts from nothing again" in caplog.text
    assert visit(67, experiment={"name": ""}) == (without, 7, 1)


@pytest.mark.parametrize(("person_shown_on", "kept"), [(None, "ranked"), (3, "ranked"), (0, "control")])
def test_a_merged_guest_keeps_the_arm_that_came_first_and_counts_once(person_shown_on, kept):
    guest, person = ANN, BOB
    events = [shown(guest, ["tea", "jam"], 1), buy(guest, "tea", 2, price=3)]
    events += [] if person_shown_on is None else [shown(person, ["pen"], person_shown_on)]
    events += [command("merge", 4, user=guest, target=person), buy(guest, "jam", 5, price=4)]
    engine = trained(in_order(events), **SPRING).engine
    assert [engine.recommend(user).arm for user in (guest, person)] == [kept, kept]
    sums = {name: (one.users, one.revenue, one.credited_revenue) for name, one in engine.report().arms.items()}
    assert sums == dict.fromkeys(ARMS, (0, 0, 0)) | {kept: (1, 7, 7)}


def test_published_lists_are_issued_again_with_their_arms(tmp_path):
    with DurableEngine(tmp_path, publish=True) as host:
        feed(host, [*SHOP[-80:], command("tick", 61)])
        host.commit()
    with DurableEngine(tmp_path, experiment(control={"products": "none"}, ranked={}), publish=True) as host:
        lists = feed(host, [command("tick", 61.001)])
    assert {(one.user, one.arm) for one in lists} == {(one["user"], arm(one["user"])) for one in SHOP[-80:]}
    assert all(bool(one.items) == (one.arm == "ranked") for one in lists)


@pytest.mark.parametrize("model", ["ranker", "top-pop"])
def test_an_item_that_is_passed_over_sinks_for_that_user_until_it_is_chosen(model):
    fixed = {"impressions__learn": False, "impressions__explore": 0, "impressions__fatigue": 0.6}
    host, unshown = (trained(SHOP, models__products=model, **fixed) for _ in range(2))

    def place(where, user, on):
        return ids(where.engine.recommend(user, k=40, at=day(on))).index(best)

    best = ids(host.engine.recommend(ANN, at=day(61)))[0]
    feed(host, [shown(ANN, [best], 60 + at / 24) for at in range(2)])
    assert place(host, ANN, 61) == 0
    feed(host, [shown(ANN, [best], 60 + at / 24) for at in range(2, 20)])
    feed(unshown, [command("tick", 60 + 19 / 24)])  # which closes the last basket there too
    assert place(host, ANN, 61) > 5
    assert place(host, BOB, 61) == place(unshown, BOB, 61)
    assert place(host, ANN, 120) == place(unshown, ANN, 120)
    feed(host, [click(ANN, best, 61), *(shown(ANN, [best], 61 + at / 24) for at in range(8))])
    feed(unshown, [click(ANN, best, 61), command("tick", 61 + 7 / 24)])
    assert place(host, ANN, 61.4) == place(unshown, ANN, 61.4)


def test_an_arm_has_rules_of_its_own():
    rules = {"boost": {"i3": 1000}, "per_category": 1, "exclude": ["i0"], "explore": 0}
    host, plain = trained(SHOP, **experiment(control={}, ranked=rules)), trained(SHOP)
    del rules["explore"]
    assert ask(host, BOB).items == ask(plain, BOB).items
    assert ask(host, ANN).items == ask(plain, ANN, **rules).items and len(ask(host, ANN).items) == 4
    own = {"boost": {"i3": 0.5, "i5": 9}, "per_category": 3, "exclude": ["i2"]}
    together = own | {"boost": {"i3": 500, "i5": 9}, "exclude": ["i0", "i2"]}
    assert ask(host, ANN, **own).items == ask(plain, ANN, **together).items


def test_an_old_config_file_undoes_no_newer_change_however_fresh_its_copy(tmp_path, caplog):
    plain = 'models.products = "top-pop"'
    spring = 'experiment = {name = "spring", arms = {control = {}, ranked = {}}}'
    changed = 'experiment = {name = "spring", arms = {control = {share = 0}, ranked = {}}}'

    def start(file, text, **flags):
        (tmp_path / file).write_text(text)
        with Recommender(tmp_path / "state", config=tmp_path / file, **flags) as shop:
            shop.learn_one(shown(ANN, [], 1 + len(caplog.records)))
            made = shop.report()
        return made.is_running, made.arms["ranked"].shown, [one.arms["ranked"].shown for one in made.finished]

    assert start("own", spring) == (True, 1, [])
    assert [start("copy", plain), start("copy", plain)] == [(True, 2, []), (True, 3, [])]
    assert "To end it, give --set experiment.name=." in caplog.text
    assert Recommender(tmp_path / "state", read_only=True).inspect()["feeds"]["products"]["model"] == "ranker"
    assert start("own", changed) == (True, 1, [3])
    assert start("another copy", spring) == (True, 2, [3]) and "give it a new name" in caplog.text
    assert [start("own", ""), start("a third copy", changed)] == [(False, 2, [3])] * 2
    assert "To resume it, give --set experiment.name=spring." in caplog.text
    assert start("a third copy", changed, experiment={"name": "spring"}) == (True, 3, [3])
