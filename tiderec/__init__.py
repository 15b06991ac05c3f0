"""A streaming recommender whose lists change with time."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tiderec.errors import EventError, TiderecError
    from tiderec.recommender import Recommender

__version__ = "0.3.0"
__all__ = ["EventError", "Recommender", "TiderecError"]

_HOMES = {"EventError": "errors", "Recommender": "recommender", "TiderecError": "errors"}


def __getattr__(name: str) -> Any:
    """Imports on first use, so that `tiderec --help` loads no numeric library."""
    if name not in _HOMES:
        raise AttributeError(f"module 'tiderec' has no attribute {name!r}")
    return getattr(import_module(f"tiderec.{_HOMES[name]}"), name)
