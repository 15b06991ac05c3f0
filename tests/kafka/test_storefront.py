"""Visitors' tokens, on two workers behind one shop."""

import httpx

from tests.kafka.workers import Workers
from tests.test_storefront import SETTINGS, signed


def test_a_guest_who_signs_in_at_one_worker_is_spent_at_the_other(brokers, tmp_path):
    workers = Workers(brokers, tmp_path)
    for name in "ab":
        workers.start(name, "--port", 0, *(word for setting in SETTINGS for word in ("--set", setting)))
    workers.until(lambda: workers.owns("a", 2) and workers.owns("b", 2))
    one, other = (workers.notes(name, "listening")[0]["url"] for name in "ab")

    def post(url, token, body=None):
        return httpx.post(url, json=body, headers={"authorization": f"Bearer {token}"}, timeout=120, trust_env=False)

    def listed(token, feed):
        return [entry["id"] for entry in post(f"{other}recommend", token, {"feed": feed}).json().get("items", ())]

    people = [f"person-{number}" for number in range(6)]
    post(f"{one}events", "writer", [{"type": "purchase", "user": user, "item": f"{user}'s"} for user in people])
    for user in people:
        workers.until(lambda user=user: listed(signed(user), "buy-again") == [f"{user}'s"])
        guest = post(f"{one}guest", "none").json()["token"]
        assert post(f"{other}events", guest, {"type": "view", "item": "person-0's"}).json()["accepted"] == 1
        assert post(f"{one}sign-in", guest, {"token": signed(user)}).status_code == 200
        assert listed(guest, "buy-again") == []
        workers.until(lambda guest=guest: post(f"{other}recommend", guest, {}).status_code == 401)
        workers.until(lambda user=user: listed(signed(user), "recent") == ["person-0's"])
