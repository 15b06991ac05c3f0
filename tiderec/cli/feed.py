"""`tiderec feed`."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Annotated

import typer

from tiderec.cli import logs, remote
from tiderec.cli.common import Config, Sets, complain, overrides, plain
from tiderec.cli.replay import MOSTLY_REJECTED
from tiderec.errors import SettingsError
from tiderec.schema import configuration
from tiderec.wording import counted

if TYPE_CHECKING:
    from tiderec.schema.batch import Batch

_EVENTS_A_SEND = 20_000


def feed(
    paths: logs.Logs,
    brokers: remote.Brokers = None,
    url: remote.Url = None,
    token: remote.Token = None,
    speed: Annotated[float | None, typer.Option(metavar="X", help="Times real time. Default: flat out.")] = None,
    no_create_topics: remote.NoCreateTopics = False,
    whole_catalogue: logs.WholeCatalogue = False,
    config: Config = None,
    sets: Sets = None,
    kind: logs.Type = None,
    columns: logs.Columns = None,
    types: logs.Map = None,
    sql: logs.Sql = None,
    time_format: logs.TimeFormat = None,
    timezone: logs.Timezone = None,
    encoding: logs.Encoding = None,
    decimal: logs.Decimal = None,
) -> None:
    """Send logs to Kafka or to a server, in time order."""
    if speed is not None and not speed > 0:
        raise SettingsError("--speed must be above 0")
    flags = logs.input_flags(
        columns,
        types,
        whole_catalogue,
        type=kind,
        sql=sql,
        time_format=time_format,
        timezone=timezone,
        encoding=encoding,
        decimal=decimal,
    )
    kafka = remote.kafka_flags(brokers, no_create_topics)
    chosen = configuration.build(overrides(config, sets=sets, input=flags, kafka=kafka))

    from tiderec.stream.http import HttpClient
    from tiderec.stream.logs import Reader
    from tiderec.stream.logs.summary import Summary

    sent = 0
    summary = Summary()
    with remote.client(chosen, brokers, url, token) as client, Reader(map(str, paths), chosen.input) as reader:
        offered = client.count_offered() if whole_catalogue and isinstance(client, HttpClient) else None
        closing = reader.closing_events(offered) if whole_catalogue else []
        for line in logs.describe(reader):
            print(plain(line), flush=True)
        is_timed = any(log.timed for log in reader.logs)  # if none is, they take place now
        for batch in paced(summary.distinct(reader.chunks(0 if is_timed else reader.now_ms)), speed, reader.now_ms):
            events = batch.events()
            receipt = client.send(events)
            refused = [] if isinstance(receipt, int) else receipt.rejected
            summary.bad.update(one.reason for one in refused)
            summary.events.subtract(events[one.index].type for one in refused)
            sent += len(batch) - len(refused)
        if closing:
            client.send(closing)
    for row in summary.examples.values():
        print(plain(f"{row.log} {row.place}: {row.message}"), file=sys.stderr)
    print(f"Sent {sent:,} events.", *logs.overlap(summary), sep="\n")
    if closing:
        unless = "" if url else ", unless these are fewer than half of the items on offer"
        print(f"All other items are withdrawn{unless}.")
    for reason, count in summary.bad.most_common():
        print(f"Left out {counted(count, 'row')}: {reason}")
    if summary.mostly_rejected:
        complain(logs.MOSTLY_REJECTED)
        raise typer.Exit(MOSTLY_REJECTED)


def paced(batches: Iterable["Batch"], speed: float | None, now_ms: int = -1) -> Iterator["Batch"]:
    """The same events in pieces, each once its time has come. Those that were dated `now_ms` are not waited for."""
    import numpy as np

    origin: tuple[float, int] | None = None  # the wall clock and the event time at the start
    for batch in batches:
        times = batch.rows["time"].copy()
        start = 0
        if speed and (is_now := times == now_ms).any():
            times[is_now] = times[~is_now].min() if not is_now.all() else 0
            times = np.maximum.accumulate(times)
        while start < len(batch):
            stop = start + _EVENTS_A_SEND
            if speed and times[start]:
                began, first_ms = origin = origin or (time.monotonic(), int(times[0]))
                time.sleep(max(began + (int(times[start]) - first_ms) / 1000 / speed - time.monotonic(), 0))
                reached_ms = max(first_ms + (time.monotonic() - began) * 1000 * speed, times[start])
                stop = start + int(times[start:stop].searchsorted(reached_ms, "right"))
            yield batch[start:stop]
            start = stop
