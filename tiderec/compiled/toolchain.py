"""Which compiler this process uses, and whether it is at work."""

import gc
import logging
import os

import numba
from numba.core import event

TESTED_NUMBAS = [(0, 68)]
"""The versions on which the private pipeline is tested. Without it, the first compilation takes minutes."""

USES_PIPELINE = numba.version_info.short in TESTED_NUMBAS and not os.environ.get("TIDEREC_TEST_PUBLIC_NUMBA")


class _Compilations(event.Listener):
    """Announces the first compilation, and holds off the garbage collector, which would take a tenth of the time."""

    has_told = False
    was_collecting = False
    depth = 0

    def on_start(self, event: event.Event) -> None:
        if not self.has_told:
            self.has_told = True
            logging.getLogger("tiderec").info("Compiling kernels for this machine. Later runs start at once.")
        if not self.depth:
            self.was_collecting = gc.isenabled()
            gc.disable()
        self.depth += 1

    def on_end(self, event: event.Event) -> None:
        self.depth -= 1
        if not self.depth and self.was_collecting:
            if not gc.get_freeze_count():  # what the compiler made goes straight to the oldest generation, unread
                gc.freeze()
                gc.unfreeze()
            gc.enable()


_compilations = _Compilations()
event.register("numba:compile", _compilations)


def is_compiling() -> bool:
    """Whether any thread is compiling a kernel. Loading one from the cache does not count."""
    return _compilations.depth > 0
