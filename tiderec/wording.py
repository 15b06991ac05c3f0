"""Amounts as a reason says them."""


def people(count: int) -> str:
    return "1 person" if count == 1 else f"{count:,} people"


def duration(days: float) -> str:
    count, unit = (round(days), "day") if days >= 0.98 else (max(round(days * 24), 1), "hour")
    return f"{count} {unit}" if count == 1 else f"{count} {unit}s"
