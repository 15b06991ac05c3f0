"""An answer depends on the events and the request, and on nothing else."""

import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.worlds import buy, command, day, feed, in_order, two_circles
from tiderec.engine import Engine
from tiderec.schema.events import parse_event
from tiderec.workers.durable import DurableEngine

USERS = ["u1", "u2", "u77", "nobody"]
REQUESTS = st.fixed_dictionaries(
    {
        "user": st.sampled_from(USERS),
        "feed": st.sampled_from(["products", "buy-again", "discover", "follows", "due", "new"]),
    },
    optional={
        "k": st.sampled_from([1, 10, 150, 700]),
        "time": st.sampled_from([day(30), day(75)]),
        "category": st.sampled_from(["all", "none"]),
        "boost": st.sampled_from([{"i5": 30, "i0": 0.01}, {"odd": 4}]),
        "per_category": st.just(3),
        "offset": st.sampled_from([5, 200]),
        "items": st.just(["i3"]),
        "exclude": st.just(["i0", "i1", "u3"]),
        "candidates": st.just(["i2", "i900", "unheard of", "u4", "u5"]),
    },
)


@pytest.fixture(scope="module", params=[("ranker", 60), ("ranker", 1500), ("pimf", 60)], ids=str)
def saved(request):
    model, items = request.param
    draw = random.Random(0)
    visits = [(f"u{draw.randrange(80)}", draw.uniform(0, 60)) for _ in range(500)]
    events = [
        buy(user, f"i{int(draw.random() ** 2 * items)}", on, category="all") for user, on in visits for _ in "abcd"
    ]
    events += [command("item", 0, item=f"i{number}", tags=["odd"], category="all") for number in range(1, items, 2)]
    events += [command("shown", 60 + on / 8, user="u1", items=["i0", "i1", "i2"]) for on in range(5)]
    events += [command("dismiss", 60, user="u2", item="i0")]
    with DurableEngine(None, {"models.products": model}) as host:
        feed(host, in_order(events + two_circles()))
        host.commit()
        yield host


def ask(engine, fields):
    return engine.answer(parse_event(command("request", 61) | fields)).items


@given(st.lists(REQUESTS, min_size=2, max_size=4))
def test_an_answer_never_depends_on_the_questions_before_it(saved, requests):
    first = Engine(saved.settings, saved.store)
    assert [ask(saved.engine, one) for one in requests][-1] == ask(first, requests[-1])


@given(st.lists(REQUESTS, min_size=2, max_size=8), st.booleans())
def test_an_answer_never_depends_on_what_shares_its_batch(saved, requests, is_cached):
    engine = saved.engine if is_cached else Engine(saved.settings, saved.store)
    together = engine.answer_many([parse_event(command("request", 61) | fields) for fields in requests])
    assert [one.items for one in together] == [ask(saved.engine, fields) for fields in requests]


@given(REQUESTS, st.sampled_from([{"category": "all"}, {"exclude": ["never sold"]}]))
def test_a_filter_that_removes_nothing_changes_nothing(saved, request_, idle):
    if "candidates" not in request_ or "category" not in idle:  # an unknown candidate has no category
        assert ask(saved.engine, idle | request_) == ask(saved.engine, request_)


def test_everyones_lists_are_those_that_each_would_get(saved):
    lists = list(saved.answer_all(parse_event(command("request", 61, user="all", feed="discover", exclude=["i0"]))))
    assert len(lists) == 80
    assert all(
        one.items == ask(saved.engine, {"user": one.user, "feed": "discover", "exclude": ["i0"]}) for one in lists
    )
