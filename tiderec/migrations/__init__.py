"""The only place that knows older formats. Everything else reads today's.

Nothing is rewritten ahead of use. Shared state is converted in memory as it is opened, and a user's record as it is
read. So a reader can open an old folder as it is, a worker can meet old snapshots and records in Kafka, and a writer's
upgrade is part of an ordinary commit.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from tiderec.domains import Domain
from tiderec.errors import StateError
from tiderec.experiments.ledger import TOTALS_KEY, Ledger
from tiderec.migrations import format1, format2
from tiderec.state.checksums import add_crc, verify_crc
from tiderec.state.columns import ColumnStore
from tiderec.state.manifest import MANIFEST_KEY, Manifest
from tiderec.state.records import format_of, put_together
from tiderec.state.seen_ids import SeenIds
from tiderec.state.sign_ins import SignIns
from tiderec.state.store import COUNTERS_KEY, FORMAT, IMPRESSIONS, USER, Source


def stored_settings(source: Source) -> dict[str, Any]:
    """The settings that a state keeps, in whichever format. A new state has none."""
    if stored := source.get(MANIFEST_KEY):
        return _decode(stored).settings
    return format1.stored_settings(source)


def manifest_of(source: Source, settings: dict[str, Any]) -> Manifest:
    """The state's manifest. `settings` are for a state that has none of its own: a new one, or an old snapshot."""
    if stored := source.get(MANIFEST_KEY):
        return _decode(stored)
    settings = stored_settings(source) or settings
    if counters := source.get(COUNTERS_KEY):
        return format1.manifest(settings, msgspec.json.decode(counters)["domains"])
    return Manifest(settings, settings)


def _decode(stored: bytes) -> Manifest:
    manifest = msgspec.json.decode(stored, type=Manifest)
    if manifest.format > FORMAT:
        raise StateError(f"the state is in format {manifest.format}, and this tiderec reads up to {FORMAT}; upgrade it")
    if manifest.format < FORMAT:
        manifest.settings = format2.settings(manifest.settings)
    return manifest


def upgrade_engine(columns: ColumnStore, sign_ins: SignIns, seen_ids: SeenIds) -> format2.Handovers:
    """Converts an older engine's clock and sign-ins.

    Call it as an engine declares the last of its own columns. Every mark must then pass through the result.
    """
    handovers = format2.Handovers(columns)
    if columns.manifest.format < FORMAT:
        format1.upgrade_clock(columns)
        handovers.note_sent(format2.upgrade_sign_ins(columns, sign_ins), seen_ids)
    return handovers


def upgrade_domain(domain: Domain) -> None:
    """Converts an older domain's state. Call it when the domain has declared its columns."""
    if domain.columns.manifest.format < FORMAT:
        format1.upgrade_domain(domain)
        format2.upgrade_domain(domain)


class Upgraded:
    """A source whose users' records are all in today's format."""

    ledger: Ledger  # the engine's, by which it reads old impressions

    def __init__(self, source: Source, first_settings: dict[str, Any]) -> None:
        self._source = source
        self._first_settings = first_settings

    def get(self, key: bytes) -> bytes | None:
        value = self._source.get(key)
        if key == TOTALS_KEY and value and format2.is_totals(value):
            return None  # so that they are counted again, with items
        return value and self._upgraded(key, value)

    def get_many(self, keys: Sequence[bytes]) -> list[bytes | None]:
        values = self._source.get_many(keys)
        return [value and self._upgraded(key, value) for key, value in zip(keys, values, strict=True)]

    def scan(self, prefix: bytes) -> Iterator[tuple[bytes, bytes]]:
        return ((key, self._upgraded(key, value)) for key, value in self._source.scan(prefix))

    def _upgraded(self, key: bytes, value: bytes) -> bytes:
        if key.startswith(USER) and format_of(value) != FORMAT:
            record = verify_crc(key, value)
            is_first = format1.is_record(record)
            parts = format1.record(record, self._first_settings) if is_first else format2.record(record)
            return add_crc(key, put_together(parts))
        if key.startswith(IMPRESSIONS) and format2.is_impressions(value):
            user = key[len(IMPRESSIONS) :]
            purchases = self.get(USER + user)
            purchases = purchases and verify_crc(USER + user, purchases)
            return add_crc(key, format2.impressions(verify_crc(key, value), purchases, user.decode(), self.ledger))
        return value
