"""Faults that the user can mend. The command line prints these without a traceback."""

from typing import Literal

Reason = Literal[
    "ambiguous",
    "bad_batch",
    "bad_json",
    "bad_message",
    "bad_number",
    "bad_row",
    "bad_text",
    "bad_time",
    "bad_value",
    "cancelled",
    "empty",
    "failed",
    "future",
    "missing_field",
    "no_registry",
    "no_user",
    "not_an_object",
    "out_of_range",
    "self_target",
    "too_long",
    "unknown_feed",
    "unknown_item",
    "unknown_schema",
    "unknown_type",
]
"""Why an input is refused. The codes are stable, and each is a label of a metric that starts at zero."""


class TiderecError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class EventError(TiderecError, ValueError):
    """An event or a request breaks the schema."""

    def __init__(self, message: str, reason: Reason = "bad_value") -> None:
        super().__init__(message)
        self.reason = reason


class LogError(TiderecError, ValueError):
    """A log or a frame cannot be read as a whole."""


class SettingsError(TiderecError, ValueError):
    """A setting is unknown, out of range, or at odds with the state."""


class StateError(TiderecError):
    """The state folder cannot be opened, read or written."""


class ClusterError(TiderecError):
    """Kafka cannot be reached, has refused something, or lacks what a worker needs."""
