"""The one engine that replay, serving, Kafka, evaluation and the tests all drive."""

from tiderec.engine.engine import Engine
from tiderec.engine.persons import ERASED, MERGED

__all__ = ["ERASED", "MERGED", "Engine"]
