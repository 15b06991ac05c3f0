"""Amounts and titles as a reason says them."""

_LONGEST_TITLE = 48  # characters


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def duration(days: float) -> str:
    return counted(round(days), "day") if days >= 0.98 else counted(max(round(days * 24), 1), "hour")


def shortened(title: str) -> str:
    """A long title is cut after a word, if it has a space anywhere near the limit."""
    if len(title) <= _LONGEST_TITLE:
        return title
    words = title[:_LONGEST_TITLE].rpartition(" ")[0].rstrip(" ,;:-(/&|")
    return (words if len(words) >= _LONGEST_TITLE // 2 else title[: _LONGEST_TITLE - 1]) + "…"
