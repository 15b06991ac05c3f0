"""Every registered store goes through the same checks."""

import pytest

from tests.people.streams import BYSTANDERS
from tests.worlds import buy, command, day, feed, follow
from tiderec.domains.export import Rows
from tiderec.people import STORES
from tiderec.people.people import People
from tiderec.people.published import Published
from tiderec.state.keys import key_of
from tiderec.workers.durable import DurableEngine

GUEST, PERSON = "secret-cookie", "secret-person"
SETTINGS = {"models.products": "top-pop", "purchases.lines_per_user": 16, "publish.feeds": ["products", "due"]}


def life(user):
    """Something for every store."""
    yield from ({**event, "time": day(0)} for event in BYSTANDERS)
    yield command("shown", 0, user=user, items=["secret-shown", "milk"])
    for week in range(20):
        yield from (buy(one, "milk", 7 * week, price=1) for one in (user, *(f"u{n}" for n in range(12))))
    yield from (command(kind, 134, user=user, item="ink") for kind in ("view", "click", "cart"))
    yield command("dismiss", 134, user=user, item="secret-dismissed")
    yield command("search", 134, user=user, query="secret-query")
    yield from (follow(user, "x", 134), follow("y", user, 134), command("tick", 140))


def living(*later):
    host = DurableEngine(None, SETTINGS, publish=True)
    feed(host, [*life(GUEST), *later])
    return host


def store_in(host, store):
    [found] = [one for one in People(host.engine._holdings).stores() if type(one) is store]
    return found


def times(host, store, user):
    return sorted(store_in(host, store).get(user).rows["time"].tolist())


@pytest.fixture(scope="module")
def before():
    return living()


@pytest.fixture(scope="module")
def signed_in():
    return living(command("merge", 140, user=GUEST, target=PERSON))


@pytest.fixture(scope="module", params=["in order", "the sign-in comes late"])
def erased(request):
    marks = [command("merge", 140, user=GUEST, target=PERSON), command("erase", 141, user=PERSON)]
    return living(*(marks if request.param == "in order" else marks[::-1]))


@pytest.mark.parametrize("store", STORES)
def test_it_holds_and_describes_the_guests_facts(store, before):
    assert times(before, store, GUEST) and store_in(before, store).get(GUEST).rows.dtype == store.row
    assert store_in(before, store).describe(GUEST) != store_in(before, store).describe("nobody")


@pytest.mark.parametrize("store", STORES)
def test_a_sign_in_moves_them_all(store, before, signed_in):
    assert times(signed_in, store, PERSON) == times(before, store, GUEST)
    assert not times(signed_in, store, GUEST)
    assert store_in(signed_in, store).describe(GUEST) == store_in(signed_in, store).describe("nobody")


@pytest.mark.parametrize("store", [store for store in STORES if store is not Published])
def test_it_exports_them_under_the_id_that_they_came_with(store, signed_in):
    parts = [part for part in store_in(signed_in, store).export(day(140)) if isinstance(part, Rows)]
    assert PERSON not in {user for part in parts for user in part.fields["user"]}


@pytest.mark.parametrize("store", STORES)
def test_an_erasure_leaves_nothing(store, erased):
    for user in (GUEST, PERSON):
        assert not times(erased, store, user)
        assert store_in(erased, store).describe(user) == store_in(erased, store).describe("nobody")


def test_no_byte_of_an_erased_person_stays_in_the_store(erased, signed_in):
    traces = [b"secret", *(key_of(user.encode()).to_bytes(8, "little", signed=True) for user in (GUEST, PERSON))]
    for host, is_held in ((signed_in, True), (erased, False)):
        host.commit()
        values = host.store.values
        for trace in traces:
            assert bool([key for key, value in values.items() if trace in key + value]) == is_held, trace
