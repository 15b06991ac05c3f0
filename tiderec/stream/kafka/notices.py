"""The messages of the `rejected` topic."""

from typing import Any

import msgspec

from tiderec.stream.codec import Reject

_LONGEST_NOTICE = 900_000
_CUT_BYTES = 65_536


def notice(reject: Reject, source: str, partition: int | None = None, offset: int | None = None) -> bytes:
    facts = {"source": source, "partition": partition, "offset": offset, "index": reject.index}
    facts |= {"reason": reject.reason, "message": reject.message}
    whole = msgspec.json.encode(facts | _spelled(reject.original))
    if len(whole) <= _LONGEST_NOTICE:
        return whole
    cut = _spelled(reject.original[:_CUT_BYTES]) | {"cut_from_bytes": len(reject.original)}
    return msgspec.json.encode(facts | cut)


def _spelled(original: bytes) -> dict[str, Any]:
    text = original.decode(errors="replace")
    return {"original": text} | ({} if text.encode() == original else {"original_base64": original})
