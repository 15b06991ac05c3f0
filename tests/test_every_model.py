"""What every registered model must do. A model is put through these by being in the registry."""

import math
import random
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import pytest

from tests.worlds import buy, command, day, feed, follow, ids
from tiderec.models import MODELS, model_class
from tiderec.schema.events import parse_event
from tiderec.schema.feeds import FEEDS, family_of
from tiderec.state.keys import key_of
from tiderec.workers.durable import DurableEngine

PEOPLE, THINGS, EACH, FAVOURITES = 80, 60, 14, 4
END = 40  # the day by which a world's events are over


class Subject(NamedTuple):
    family: str
    name: str

    @property
    def feeds(self):
        return [name for name in FEEDS if family_of(name) == self.family and name != "due"]

    def host(self, events=(), folder=None):
        host = DurableEngine(
            folder, {"models.follows": "top-pop", f"models.{self.family}": self.name, "refit.min_events": 250}
        )
        feed(host, events)
        return host

    def debut(self, thing, on):
        """The fewest events that make a thing fit to be listed. A site or a rated item needs a second person."""
        return [self.act(user, thing, on) for user in (["u3", "u7"] if self.family in ("ratings", "sites") else ["u3"])]

    def thing(self, number):
        return f"u{number}" if self.family == "follows" else f"i{number}"

    def act(self, user, thing, on, liked=True, size=1):
        if self.family == "products":
            return buy(user, thing, on, quantity=size, price=2.0 * size, category=f"c{thing[-1]}")
        if self.family == "follows":
            return follow(user, thing, on)
        if self.family == "ratings":
            return command("rating", on, user=user, item=thing, value=size * (5 if liked else 1))
        return command("visit", on, user=user, item=thing, count=size * (30 if liked else 2))

    def asides(self, user, peer, thing, on):
        """What else a feed learns from."""
        return {
            "ratings": [
                command("trust", on, user=user, target=peer),
                command("tag", on, user=user, item=thing, tag=f"about {thing[-1]}"),
            ],
            "sites": [command("search", on, user=user, query=f"about {thing[-1]}")],
        }.get(self.family, [])

    def undoing(self, user, thing, peer, on):
        return {
            "products": [command("refund", on, user=user, item=thing)],
            "follows": [follow(user, thing, on, "unfollow"), follow(user, peer, on, "block")],
            "ratings": [self.act(user, thing, on, liked=False), command("trust", on, user=user, target=peer, value=-1)],
            "sites": [self.act(user, thing, on)],
        }[self.family]

    def world(self):
        """Even users like even things, and odd users odd ones. The first few things are everyone's favourites.

        A rating or a count can also say that something was not liked, so those feeds meet things of both kinds.
        """
        draw, events = random.Random(0), []
        for number in range(PEOPLE):
            user, peers = f"u{number}", [f"u{n}" for n in range(number % 2, PEOPLE, 2) if n != number]
            chosen = draw.sample(range(FAVOURITES + number % 2, THINGS, 2), EACH) + draw.sample(range(FAVOURITES), 3)
            if self.family in ("ratings", "sites"):
                chosen += draw.sample(range(FAVOURITES + 1 - number % 2, THINGS, 2), EACH // 2)
            visits = [draw.uniform(0, END) for _ in range(8)]
            for thing in chosen:
                on, liked = draw.choice(visits), thing < FAVOURITES or thing % 2 == number % 2
                events += [self.act(user, self.thing(thing), on, liked)] if self.thing(thing) != user else []
                if liked and draw.random() < 0.3:
                    events += self.asides(user, draw.choice(peers), self.thing(thing), on)
        return sorted(events, key=lambda event: event["time"])

    def eventful(self):
        """A part of the world with changes of mind, an erasure, a refit on demand, and questions throughout."""
        draw, events = random.Random(1), []
        for at, event in enumerate(self.world()[:700]):
            on, user, thing = (event["time"] - day(0)) / (day(1) - day(0)), event["user"], _thing_of(event)
            events.append(event)
            if at % 45 == 44 and thing:
                events += self.undoing(user, thing, "u0" if user != "u0" else "u1", on)
            if at % 20 == 0:
                events.append(command("request", on, user=user, feed=draw.choice(self.feeds), id=f"q{at}"))
            if at in (330, 400):
                events.append(command("erase" if at == 330 else "refit", on, user=user))
        return events

    def ask(self, host, user, on=END + 1, **wishes):
        return host.engine.answer(parse_event(command("request", on, user=user, **({"feed": self.family} | wishes))))


def _thing_of(event):
    return event.get("target") if event["type"] == "follow" else event.get("item")


def _chosen_by(events, user):
    return {_thing_of(event) for event in events if event["user"] == user and event["type"] != "tag"} - {None}


def _said(lists):
    return [(one.request, one.model, one.items) for one in lists]


@pytest.fixture(scope="module", params=[(family, name) for family in MODELS for name in MODELS[family]], ids=":".join)
def subject(request):
    return Subject(*request.param)


@pytest.fixture(scope="module")
def learned(subject):
    """Tests may ask it questions, and nothing else."""
    with subject.host([*subject.world(), command("refit", END)]) as host:
        yield host


@pytest.fixture(scope="module")
def straight(subject):
    with subject.host() as host:
        lists = feed(host, subject.eventful())
    assert sum(bool(one.items) for one in lists) > 25
    return lists


def test_it_learns_planted_structure(subject, learned):
    """A personal model puts the things of a user's kind above the others; any other puts the favourites first."""
    if not model_class(*subject).personal:
        favourites = {subject.thing(number) for number in range(FAVOURITES)}
        everything = [subject.thing(number) for number in range(THINGS)]
        for user in ("u70", "u71"):
            unmet = set(everything) - _chosen_by(subject.world(), user)
            assert subject.ask(learned, user, candidates=sorted(unmet)).items[0].id in favourites
        return
    world, wins = subject.world(), []
    for number in range(0, PEOPLE, 3):
        met = _chosen_by(world, f"u{number}") | {f"u{number}"}
        kinds = {subject.thing(n): n % 2 for n in range(FAVOURITES, THINGS) if subject.thing(n) not in met}
        entries = subject.ask(learned, f"u{number}", candidates=list(kinds)).items
        own, other = ([e.score for e in entries if (kinds[e.id] == number % 2) == side] for side in (True, False))
        wins.append(np.greater.outer(own, other).mean())
    assert np.mean(wins) > 0.8


def test_its_lists_are_full_and_obey_the_feed(subject, learned):
    world = subject.world()
    catalogue = {
        name for event in world for name in (_thing_of(event), subject.family == "follows" and event["user"]) if name
    }
    for user in ("u5", "u64", "a stranger"):
        chosen = _chosen_by(world, user)
        for name in subject.feeds:
            eligible = {"products": catalogue, "buy-again": chosen}.get(name, catalogue - chosen - {user})
            for k in (5, 1000):
                answer = subject.ask(learned, user, feed=name, k=k)
                assert len(set(ids(answer))) == len(answer.items) == min(k, len(eligible))
                assert set(ids(answer)) <= eligible
                assert all(first.score >= second.score for first, second in pairwise(answer.items))
                assert all(entry.reason for entry in answer.items)
                assert answer.model == (subject.name if chosen else "top-pop")
            barred = ids(answer)[:3]
            assert set(ids(subject.ask(learned, user, feed=name, k=1000, exclude=barred))) == eligible - set(barred)


def test_it_takes_new_users_and_items_at_once(subject):
    novelty = subject.thing(999)
    with subject.host([*subject.world()[:500], command("refit", END)]) as host:
        feed(host, [subject.act("newcomer", subject.thing(10), END), *subject.debut(novelty, END)])
        answer = subject.ask(host, "newcomer")
        assert (answer.model, len(answer.items)) == (subject.name, 10)
        assert novelty in ids(subject.ask(host, "newcomer", k=1000))
        candidates = [novelty, "never heard of", subject.thing(12)]
        assert sorted(ids(subject.ask(host, "newcomer", candidates=candidates))) == sorted(candidates)


def test_it_answers_from_the_first_event(subject):
    with subject.host([subject.act("u1", subject.thing(2), 0), command("refit", 0)]) as host:
        feed(host, subject.debut(subject.thing(4), 1))
        assert subject.thing(4) in ids(subject.ask(host, "u1", 2))


def test_it_survives_restarts_unchanged(subject, straight, tmp_path):
    events, lists = subject.eventful(), []
    for start, stop in pairwise([0, 101, 290, 555, len(events)]):  # the second cut finds a refit under way
        with subject.host(folder=tmp_path) as host:
            lists += feed(host, events[start:stop])
            host.commit()
    assert lists == straight


@pytest.mark.parametrize("size", [1, 37])
def test_it_gives_the_same_lists_at_any_batch_size(subject, straight, size):
    events = subject.eventful()
    with subject.host() as host:
        assert [one for at in range(0, len(events), size) for one in feed(host, events[at : at + size])] == straight


def test_a_question_changes_no_state(subject, learned):
    learned.commit()
    before = dict(learned.store.values)
    for name in subject.feeds:
        for user in ("u9", "a stranger"):
            subject.ask(learned, user, feed=name, on=END + 30)
            subject.ask(learned, user, feed=name, candidates=[subject.thing(8), "never heard of"])
    learned.commit()
    assert [key for key in before | learned.store.values if before.get(key) != learned.store.values.get(key)] == []


def test_a_question_changes_no_later_answer(subject, straight):
    kept = {one.request for one in straight[-4:]}
    with subject.host() as host:
        lists = feed(host, [event for event in subject.eventful() if event["type"] != "request" or event["id"] in kept])
    assert _said(lists) == _said(straight[-4:])


def test_it_stays_finite_at_the_limits(subject):
    sizes = (1e-6, 1e7, 1e7, 1e-6, 1)
    extremes = [subject.act(f"u{70 + n % 3}", subject.thing(n % 7), END, n % 2, sizes[n % 5]) for n in range(60)]
    hammering = [subject.act("u70", subject.thing(9), END + n / 1e5) for n in range(200)]
    with subject.host(subject.world()[:300]) as host:
        for events in (extremes + hammering, [command("refit", END + 1)], extremes):
            feed(host, events)
            for user, on in (("u70", END), ("u71", 0), ("u72", 20_000), ("u4", END + 1)):
                scores = [entry.score for entry in subject.ask(host, user, on, k=1000).items]
                assert scores and all(map(math.isfinite, scores))


@pytest.mark.parametrize("refitted", [False, True], ids=["during a refit", "after one"])
def test_erasure_leaves_no_trace_of_the_id(subject, refitted):
    person, world = "someone.private@example.org", subject.world()
    theirs = [subject.act(person, subject.thing(number), number / 100) for number in range(4, 24, 2)]
    theirs += subject.asides(person, "u2", subject.thing(4), 0.3) + subject.asides("u2", person, subject.thing(4), 0.3)
    theirs += [follow(f"u{number}", person, 0.3) for number in range(0, 12, 2)] * (subject.family == "follows")

    def traces():
        host.commit()
        marks = (person.encode(), np.int64(key_of(person.encode())).tobytes())
        return [key for key, value in host.store.values.items() if any(mark in key + value for mark in marks)]

    with subject.host([*theirs, *world[:260], *[command("refit", END)] * refitted]) as host:
        assert traces()
        feed(host, [command("erase", END, user=person)])
        assert traces() == []
        assert subject.ask(host, person).items == subject.ask(host, "a stranger").items
        feed(host, [*world[260:300], command("refit", END)])
        assert traces() == []
        assert person not in repr([subject.ask(host, f"u{number}", k=1000) for number in (2, 4, 30)])
