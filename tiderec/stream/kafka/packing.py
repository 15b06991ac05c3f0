"""How large a message may be, and the compression of those in the internal topics.

The workers compress these themselves. So it needs no codec of the brokers, and a size is known before it is sent.
"""

import zstandard

from tiderec.schema.settings import Kafka

USUAL_MB = 1
"""What brokers take unless they are told otherwise."""
PIECE_BYTES = 2**19
"""What any message can hold. Whatever can be divided is cut to this size."""

_ROOM_PER_MB = 900_000
_LEAST_BYTES = 1024  # that are worth compressing


def fits(kafka: Kafka, value: bytes) -> bool:
    """Whether a message of an internal topic can hold this, beside the fields that say what it is."""
    room = kafka.max_message_mb * _ROOM_PER_MB
    return len(value) <= room or len(compress(value)) <= room


def compress(value: bytes) -> bytes:
    if len(value) < _LEAST_BYTES and not value.startswith(zstandard.FRAME_HEADER):
        return value
    return zstandard.compress(value, level=1)


def decompress(value: bytes) -> bytes:
    return zstandard.decompress(value) if value.startswith(zstandard.FRAME_HEADER) else value
