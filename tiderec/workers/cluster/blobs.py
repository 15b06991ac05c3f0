"""What is too large for one message: snapshots of the shared state, and refitted models."""

from collections.abc import Iterable, Iterator

from tiderec.stream.kafka.packing import PIECE_BYTES
from tiderec.stream.kafka.transport import OffsetGoneError, read
from tiderec.workers.cluster.context import Context, GoneError, Steps
from tiderec.workers.cluster.metadata import Blob

_CHUNKS_IN_FLIGHT = 16


def upload(context: Context, position: int, chunks: Iterable[bytes]) -> Steps[Blob]:
    log = context.log
    place = (context.topics.snapshots, 0)
    blob = Blob(context.new_name(), position, log.ends([place])[0], 0, 0)
    count = 0
    size = 0
    for chunk in chunks:
        pieces = list(cut(chunk))
        for at, piece in enumerate(pieces):
            log.send(*place, blob.key(count, at, is_last=at == len(pieces) - 1), piece)
        count += 1
        size += len(chunk)
        if count % _CHUNKS_IN_FLIGHT == 0:
            log.flush()
        yield
    log.flush()
    return Blob(blob.name, position, blob.offset, count, size)


def download(context: Context, blob: Blob) -> Iterator[bytes | None]:
    """The chunks in order, with None wherever there is a wait. Raises `GoneError` unless they are all there."""
    reader = context.log.reader("bulk")
    count = 0
    pieces: list[bytes] = []  # of a chunk that no message could hold
    try:
        for records in read(reader, (context.topics.snapshots, 0), blob.offset):
            for record in records:
                if record.value is not None and record.key == blob.key(count, len(pieces), is_last=False):
                    pieces.append(record.value)
                elif record.value is not None and record.key == blob.key(count, len(pieces)):
                    count += 1
                    yield b"".join([*pieces, record.value])
                    pieces = []
            if count == blob.chunks:
                reader.assign({})
                return
            yield None
    except OffsetGoneError:
        pass
    raise GoneError(f"the snapshot or model of position {blob.position} has been removed")


def cut(data: bytes) -> Iterator[bytes]:
    return (data[start : start + PIECE_BYTES] for start in range(0, len(data), PIECE_BYTES))


def pack_pairs(context: Context, pairs: Iterable[tuple[bytes, bytes]]) -> Iterator[bytes]:
    """Keys and values as chunks that can each be read alone."""
    chunk: dict[bytes, bytes] = {}
    size = 0
    for key, value in pairs:
        if chunk and size + len(value) > PIECE_BYTES:
            yield context.pack(chunk)
            chunk = {}
            size = 0
        chunk[key] = value
        size += len(key) + len(value)
    yield context.pack(chunk)
