"""Lists over HTTP against a constant reply from the same server: `python -m benchmarks [--data DIR] http`.

A `fresh` list is made there and then, as is a `cart` one, for three items. A `repeated` one was asked for before,
with no event since. The client is a bare socket loop, so that its own cost does not narrow the gap, and the
kinds take turns, so that noise hits all. A `page` is timed against a fresh list, with one request under way.
"""

import json
import random
import selectors
import socket
import tempfile
import time
from collections.abc import Iterator
from itertools import cycle
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode, urlsplit

import numpy as np
import polars as pl

from tests.servers import Served
from tiderec import Recommender
from tiderec.workers.durable import DurableEngine
from tiderec.workers.live import REMEMBERED_LISTS

ROUNDS = 5
RAILS = {
    "top": {},
    "again": {"feed": "buy-again"},
    "seen": {"feed": "recent"},
    "hot": {"feed": "trending"},
    "new": {"feed": "new"},
}


def _learn(state: Path, log: pl.DataFrame) -> tuple[list[str], list[str]]:
    """Makes the state, and returns its users in a seeded order, and its best sellers."""
    with Recommender(state) as shop:
        shop.learn_many(log)
    with DurableEngine(state) as host:
        host.engine.finish_refits()
        host.commit()
        users, best = sorted(host.engine.users()), host.engine.recommend("", k=1000).items
    random.Random(0).shuffle(users)
    return users, [entry.id for entry in best]


def _is_whole(reply: bytes) -> bool:
    head, found, body = reply.partition(b"\r\n\r\n")
    return bool(found) and len(body) == int(head.partition(b"content-length: ")[2].partition(b"\r")[0])


def _load(url: str, requests: Iterator[bytes], seconds: float, connections: int) -> list[float]:
    """Keeps one request under way on each connection, and returns the seconds that each took."""
    address, took = urlsplit(url), []
    with selectors.DefaultSelector() as selector:
        for _ in range(connections):
            line = socket.create_connection((address.hostname, address.port))
            selector.register(line, selectors.EVENT_READ, [time.perf_counter(), b""])
            line.sendall(next(requests))
        deadline = time.perf_counter() + seconds
        while selector.get_map():
            for key, _ in selector.select():
                line, (began, reply) = key.fileobj, key.data
                received = line.recv(65_536)
                reply = key.data[1] = reply + received
                if not received or not reply.startswith(b"HTTP/1.1 200"):
                    raise RuntimeError(f"the server answered {reply[:300]!r}")
                if _is_whole(reply):
                    key.data[:] = (now := time.perf_counter()), b""
                    took.append(now - began)
                    if now < deadline:
                        line.sendall(next(requests))
                    else:
                        selector.unregister(line)
                        line.close()
    return took


def _page(user: str) -> bytes:
    body = json.dumps({"user": user, "rails": RAILS}).encode()
    head = "POST /page HTTP/1.1\r\nhost: localhost\r\ncontent-type: application/json\r\ncontent-length: %d\r\n\r\n"
    return (head % len(body)).encode() + body


def measure(log: pl.DataFrame, seconds: float = 5, connections: int = 16) -> dict[str, Any]:
    """`seconds` is the time given to each route."""
    with tempfile.TemporaryDirectory() as folder:
        users, items = _learn(Path(folder), log)
        if len(users) < 2 * REMEMBERED_LISTS:
            raise ValueError(f"with only {len(users):,} users, fresh lists would be remembered ones; take more events")
        lists = [f"/users/{quote(user, safe='')}/products" for user in users]
        draw = random.Random(0)
        carts = [f"{path}?{urlencode({'items': draw.sample(items, 3)}, doseq=True)}" for path in lists]
        paths = {"constant": ["/health/live"], "fresh": lists[100:], "cart": carts, "repeated": lists[:100]}
        requests = {
            route: cycle([f"GET {path} HTTP/1.1\r\nhost: localhost\r\n\r\n".encode() for path in paths[route]])
            for route in paths
        }
        took: dict[str, list[float]] = {route: [] for route in paths}
        wall, cpu = dict.fromkeys(paths, 0.0), dict.fromkeys(paths, 0.0)
        with Served(Path(folder)) as server:
            model = server.get("users", users[0], "products")["model"]
            for route in paths:
                _load(server.url, requests[route], seconds / 20, connections)
            for route in [*paths] * ROUNDS:
                cpu_before, began = server.metrics()["process_cpu_seconds_total"], time.perf_counter()
                took[route] += _load(server.url, requests[route], seconds / ROUNDS, connections)
                wall[route] += time.perf_counter() - began
                cpu[route] += server.metrics()["process_cpu_seconds_total"] - cpu_before
            alone: dict[str, list[float]] = {"fresh": [], "page": []}
            requests["page"] = map(_page, cycle(users))
            for route in [*alone] * ROUNDS:
                alone[route] += _load(server.url, requests[route], seconds / ROUNDS / 2, 1)
    routes = {
        route: {
            "requests_per_second": round(len(took[route]) / wall[route]),
            "server_cpu_us": round(cpu[route] / len(took[route]) * 1e6, 1),
            "p50_ms": round(float(np.percentile(took[route], 50)) * 1000, 2),
            "p99_ms": round(float(np.percentile(took[route], 99)) * 1000, 2),
        }
        for route in paths
    }
    constant = routes["constant"]
    for figures in (routes["fresh"], routes["cart"], routes["repeated"]):
        figures["ratio"] = round(figures["requests_per_second"] / constant["requests_per_second"], 3)
        figures["ratio_by_server_cpu"] = round(constant["server_cpu_us"] / figures["server_cpu_us"], 3)
    alone_ms = {route: round(float(np.median(times)) * 1000, 3) for route, times in alone.items()}
    return {"users": len(users), "model": model, "alone_ms": alone_ms, **routes}
