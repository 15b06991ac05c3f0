"""Reads logs and data frames as time-ordered batches, with DuckDB.

A source becomes a `Table` of cells (files, delimited), whose headers are matched to fields (headers). SQL converts the
cells (values, times) and checks the rows (checks). The reader sorts them, less those already taken (positions).
"""

from tiderec.stream.logs.checks import BadRow
from tiderec.stream.logs.reader import Chunk, Log, Reader, read_batches

__all__ = ["BadRow", "Chunk", "Log", "Reader", "read_batches"]
