"""Faults that the user can mend. The command line prints these without a traceback."""


class TiderecError(Exception):
    """The message names the cause and, where there is one, the remedy."""


class EventError(TiderecError, ValueError):
    """An event or a request breaks the schema. `reason` is a short, stable code, fit for a metric's label."""

    def __init__(self, message: str, reason: str = "bad_value") -> None:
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
