"""Builds HTML and SVG. Whatever was not built here is text, and is escaped."""

from collections.abc import Iterable
from html import escape


class Markup(str):
    pass


Content = str | Iterable["Content"]


def joined(content: Content) -> Markup:
    if isinstance(content, str):
        return content if isinstance(content, Markup) else Markup(escape(content))
    return Markup("".join(map(joined, content)))


def tag(name: str, /, *content: Content, **attributes: str | float | None) -> Markup:
    """Returns an HTML element.

    In an attribute's name `_` stands for `-`, and is dropped from the end, as in `class_`.
    """
    pairs = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(value) if isinstance(value, str) else round(value, 1)}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Markup(f"<{name}{pairs}>" + ("" if name == "meta" else f"{joined(content)}</{name}>"))
