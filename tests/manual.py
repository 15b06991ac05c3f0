"""Reads the README and the docs pages."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parent.parent
PAGES = sorted(
    str(path.relative_to(ROOT)) for pattern in ("*.md", "docs/**/*.md", "examples/*.md") for path in ROOT.glob(pattern)
)
_FENCE = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


class Command(NamedTuple):
    variables: dict[str, str]
    words: list[str]
    is_piped: bool  # whether it reads from another command
    output: str | None  # the file that `>` names
    shown: str  # what the page says that it prints


def text_of(page):
    return (ROOT / page).read_text("utf-8")


def blocks(page):
    """The language and the text of each fenced block."""
    return _FENCE.findall(text_of(page))


def prose(page):
    return _FENCE.sub("", text_of(page))


def spans(page):
    """The code within its sentences and tables."""
    return re.findall(r"`([^`]+)`", prose(page))


def anchors(page):
    headings = re.findall(r"^#+ (.+)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def commands(language, block) -> Iterator[Command]:
    block = block.replace("\\\n", " ")
    if language == "console":
        for line, shown in re.findall(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", block, re.MULTILINE):
            yield from _commands_in(line, shown)
    elif language == "sh":
        for line in block.splitlines():
            yield from _commands_in(line, "")


def _commands_in(line, shown):
    words, is_piped = [], False
    for word in [*shlex.split(line, comments=True), "&&"]:
        if word not in ("|", "&&"):
            words.append(word)
        elif words:
            variables = {}
            while re.match(r"[A-Z_]+=", words[0]) and len(words) > 1:
                name, _, variables[name] = words.pop(0).partition("=")
            words, output = (words[:-2], words[-1]) if words[-2:-1] == [">"] else (words, None)
            yield Command(variables, [Path(words[0]).name, *words[1:]], is_piped, output, shown)
            words, is_piped = [], word == "|"
