"""Plots as inline SVG. Colours come from the page's style sheet, so they follow its light or dark scheme."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tiderec.evaluation.markup import Markup, tag
from tiderec.evaluation.metrics import Band
from tiderec.evaluation.wording import figure

_WIDTH, _HEIGHT = 250, 184
_LEFT = 34
_RIGHT = 234
_TOP = 8
_BOTTOM = 160
_LABEL_LETTERS = 30  # that fit along the axis, with the gaps between labels
_GAUGE_WIDTH, _GAUGE_HEIGHT = 200, 18


class Series(NamedTuple):
    name: str
    style: str  # CSS classes
    values: Sequence[float | None]


def lines(title: str, labels: Sequence[str], series: Sequence[Series], from_zero: bool) -> Markup:
    """A line for each series, over evenly spaced labels."""
    known = [value for one in series for value in one.values if value is not None]
    ticks = round_ticks(0 if from_zero else min(known, default=0), max(known, default=1))
    xs = [
        _LEFT + 10 + (_RIGHT - _LEFT - 10) * (at / (len(labels) - 1) if labels[1:] else 0.5)
        for at in range(len(labels))
    ]

    def y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * (value - ticks[0]) / (ticks[-1] - ticks[0])

    parts = [tag("line", x1=_LEFT, x2=_RIGHT + 10, y1=y(tick), y2=y(tick), class_="grid") for tick in ticks]
    parts += [tag("text", f"{tick:g}", x=_LEFT - 6, y=y(tick) + 4, text_anchor="end") for tick in ticks]
    every = math.ceil(len(labels) * (max(map(len, labels)) + 2) / _LABEL_LETTERS)
    parts += [
        tag("text", labels[at], x=xs[at], y=_BOTTOM + 18, text_anchor="middle") for at in range(0, len(xs), every)
    ]
    for one in reversed(series):  # so that the first is drawn on top
        points = [(x, value, text) for x, value, text in zip(xs, one.values, labels, strict=True) if value is not None]
        path = tag("polyline", points=" ".join(f"{x:.1f},{y(value):.1f}" for x, value, _ in points))
        dots = (
            tag("circle", tag("title", f"{one.name}, {text}: {figure(value)}"), cx=x, cy=y(value), r=3)
            for x, value, text in points
        )
        parts.append(tag("g", path, dots, class_=one.style))
    return _figure(title, parts)


def calibration(title: str, style: str, bands: Sequence[Band], least: float) -> Markup:
    """The share that was bought against the chance that was said, both on a log scale from `least` up to 1."""

    def share(value: float) -> float:
        return 1 - math.log(max(value, least)) / math.log(least)

    def x(value: float) -> float:
        return _LEFT + (_RIGHT - _LEFT) * share(value)

    def y(value: float) -> float:
        return _BOTTOM - (_BOTTOM - _TOP) * share(value)

    parts = [tag("line", x1=x(least), y1=y(least), x2=x(1), y2=y(1), class_="ideal")]
    for tick in (10.0**power for power in range(round(math.log10(least)), 1)):
        parts.append(tag("line", x1=_LEFT, x2=_RIGHT, y1=y(tick), y2=y(tick), class_="grid"))
        parts.append(tag("text", f"{tick * 100:g}%", x=_LEFT - 2, y=y(tick) + 4, text_anchor="end"))
        parts.append(tag("text", f"{tick * 100:g}%", x=x(tick), y=_BOTTOM + 18, text_anchor="middle"))
    path = tag("polyline", points=" ".join(f"{x(band.said):.1f},{y(band.bought):.1f}" for band in bands))
    notes = (f"{band.pairs:,} pairs: said {figure(band.said)}, bought {figure(band.bought)}" for band in bands)
    dots = (
        tag("circle", tag("title", note), cx=x(band.said), cy=y(band.bought), r=3)
        for band, note in zip(bands, notes, strict=True)
    )
    return _figure(title, [*parts, tag("g", path, dots, class_=style)])


def _figure(title: str, parts: list[Markup]) -> Markup:
    plot = tag("svg", parts, viewBox=f"0 0 {_WIDTH} {_HEIGHT}", role="img", aria_label=title)
    return tag("figure", tag("figcaption", title), plot)


def gauge(value: float, ends: tuple[float, float] | None, most: float, style: str) -> Markup:
    """A bar from 0, with a whisker for its interval."""
    scale = _GAUGE_WIDTH / (most if most > 0 else 1)
    middle = _GAUGE_HEIGHT / 2
    parts = [tag("rect", width=max(value, 0) * scale, y=2, height=_GAUGE_HEIGHT - 4, rx=3)]
    if ends:
        low, high = (max(end, 0) * scale for end in ends)
        parts.append(tag("path", d=f"M{low:.1f} {middle - 4}v8m0 -4H{high:.1f}m0 -4v8", class_="whisker"))
    return tag(
        "svg", parts, viewBox=f"0 0 {_GAUGE_WIDTH + 2} {_GAUGE_HEIGHT}", class_=f"gauge {style}", aria_hidden="true"
    )


def round_ticks(low: float, high: float) -> list[float]:
    """A few round numbers that span the range."""
    rough = ((high - low) or abs(high) or 1) / 5
    power = 10 ** math.floor(math.log10(rough))
    step = next(power * times for times in (1, 2, 5, 10) if power * times >= rough)
    first = math.floor(low / step)
    return [number * step for number in range(first, max(math.ceil(high / step), first + 1) + 1)]
