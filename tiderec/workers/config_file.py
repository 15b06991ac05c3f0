"""Tells an edit of a config file's experiment from an old file that never knew of the latest change.

Neither a file's text nor its age can show this, since taking a section out gives the old text again, and a copy is
new. So each state folder notes what each file said when it was last read there.
"""

import os
from collections.abc import Mapping
from typing import Any

import msgspec

from tiderec.schema.arms import NO_EXPERIMENT
from tiderec.schema.configuration import FILE
from tiderec.state.store import LOCAL, Changes, Source

_PREFIX = LOCAL + b"config-file/"


def is_deliberate(given: Mapping[str, Any], folder: Source) -> bool:
    """Whether these settings' experiment comes from flags, or from a file that said otherwise when last read."""
    return all(folder.get(key) not in (None, said) for key, said in note_of(given).items())


def note_of(given: Mapping[str, Any]) -> Changes:
    """What a folder should keep once it has taken these settings. It is empty unless a file gives their experiment."""
    if FILE not in given:
        return {}
    return {_PREFIX + os.fsencode(given[FILE]): msgspec.json.encode([given.get(name) for name in NO_EXPERIMENT])}
