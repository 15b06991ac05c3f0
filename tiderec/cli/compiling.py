"""`tiderec compile`, which also runs beside a first command, so that two cores share the compiling."""

import os
import subprocess
import sys
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

_DAY_SECONDS = 86_400
_started: list[subprocess.Popen] = []  # it ends by itself, and is not waited for


def compile_kernels(
    beside: Annotated[bool, typer.Option(hidden=True)] = False,
) -> None:
    """Compile what a shop with the default settings needs, so that its first start is quick."""
    from tiderec import Recommender
    from tiderec.schema.feeds import TABLE, family_of

    models = {"products": "top-pop" if beside else "ranker"}
    with TemporaryDirectory(prefix="tiderec-") as state:
        with Recommender(state, models=models) as shop:
            shop.learn_many(_events())
            shop.learn_one({"type": "refit", "time": 26 * _DAY_SECONDS})
        with Recommender(state) as shop:  # which reads its shoppers from disk
            for feed in ["products"] if beside else [feed for feed in TABLE if family_of(feed) == "products"]:
                shop.recommend("u1", feed, items=["i1"])
    if not beside:
        from tiderec.schema.settings import Settings
        from tiderec.workers.cluster.rehearsal import rehearse_worker

        rehearse_worker(Settings())


def _events() -> list[dict[str, object]]:
    """A few generated shoppers."""
    kinds = ("purchase", "view", "purchase", "cart", "purchase")
    events: list[dict[str, object]] = [
        {"type": kinds[at % 5], "user": f"u{at % 7}", "item": f"i{at % 11}", "time": at * _DAY_SECONDS // 4}
        for at in range(100)
    ]
    return [*events, {"type": "merge", "user": "u0", "target": "u1", "time": 25 * _DAY_SECONDS}]


def compile_beside() -> None:
    """Has another process compile all but the ranker, which this one is about to."""
    if (os.cpu_count() or 1) > 1 and "--beside" not in sys.argv:
        command = [sys.executable, "-m", "tiderec", "compile", "--beside"]
        environment = {name: value for name, value in os.environ.items() if not name.startswith("TIDEREC_")}
        nowhere = subprocess.DEVNULL
        _started.append(subprocess.Popen(command, env=environment, stdin=nowhere, stdout=nowhere, stderr=nowhere))
