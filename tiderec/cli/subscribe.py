"""`tiderec subscribe`."""

import sys
from contextlib import suppress
from itertools import islice
from typing import Annotated

import msgspec
import typer

from tiderec.cli import remote
from tiderec.cli.common import Config, Feed, Sets, overrides, print_list
from tiderec.errors import SettingsError
from tiderec.schema import configuration
from tiderec.schema.feeds import FEEDS


def subscribe(
    brokers: remote.Brokers = None,
    url: remote.Url = None,
    token: remote.Token = None,
    user: Annotated[str | None, typer.Option(metavar="U", help="Only this user's lists.")] = None,
    feed: Feed = None,
    new: Annotated[bool, typer.Option("--new", help="Leave out the lists that are in the topic already.")] = False,
    count: Annotated[int | None, typer.Option(metavar="N", min=1, help="Stop after so many lists.")] = None,
    as_json: Annotated[
        bool | None, typer.Option("--json/--table", help="Default: tables on a terminal, else JSON Lines.")
    ] = None,
    no_create_topics: remote.NoCreateTopics = False,
    config: Config = None,
    sets: Sets = None,
) -> None:
    """Print lists as they are published, leaving out stale ones."""
    if feed is not None and feed not in FEEDS:
        raise SettingsError(f"there is no feed {feed!r}; choose from {', '.join(FEEDS)}")
    chosen = configuration.build(overrides(config, sets=sets, kafka=remote.kafka_flags(brokers, no_create_topics)))
    with remote.client(chosen, brokers, url, token) as client, suppress(KeyboardInterrupt):
        for one in islice(client.lists(user, feed, **({"new": True} if new and not url else {})), count):
            if as_json or (as_json is None and not sys.stdout.isatty()):
                sys.stdout.buffer.write(msgspec.json.encode(one) + b"\n")
                sys.stdout.buffer.flush()
            else:
                print_list(one)
