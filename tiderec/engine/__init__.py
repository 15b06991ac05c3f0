"""The one engine that replay, serving, Kafka, evaluation and the tests all drive."""

from tiderec.engine.engine import ERASED, MERGED, Engine

__all__ = ["ERASED", "MERGED", "Engine"]
