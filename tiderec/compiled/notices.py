"""Lets a program know that a long compilation has begun. This file loads no compiler itself."""

from collections.abc import Callable

on_long_compilation: list[Callable[[], None]] = []
"""Each is called once, if a shop's model is not in the cache."""
