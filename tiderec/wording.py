"""Amounts as a reason says them."""


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def duration(days: float) -> str:
    return counted(round(days), "day") if days >= 0.98 else counted(max(round(days * 24), 1), "hour")
