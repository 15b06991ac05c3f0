"""The report as Prometheus metrics. They are gauges, since refunds and erasures take figures back."""

from collections.abc import Iterator

from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from tiderec.schema.report import Group, Report

_FIGURES = {
    "users": "Users who have been shown a list",
    "shown": "Lists shown",
    "clicks": "Clicks on what was shown",
    "purchases": "Purchases, less refunds",
    "revenue": "Revenue, less refunds",
}


class Earnings(Collector):
    """The metrics of what lists have earned.

    A worker's are of its own users, so a cluster's add up. The arm is empty for everyone, since the start.
    """

    def __init__(self) -> None:
        self.report = Report()

    def collect(self) -> Iterator[GaugeMetricFamily]:
        report = self.report
        groups: dict[tuple[str, str], Group] = {("", ""): report}
        groups |= {(report.experiment or "", name): arm for name, arm in report.arms.items()}
        for name, text in _FIGURES.items():
            by_arm = GaugeMetricFamily(f"tiderec_arm_{name}", text, labels=["experiment", "arm"])
            by_slot = GaugeMetricFamily(
                f"tiderec_slot_{name}", f"{text}, credited to a slot", labels=["experiment", "arm", "slot"]
            )
            for labels, group in groups.items():
                by_arm.add_metric(labels, getattr(group, name))
                for slot, figures in group.slots.items():
                    by_slot.add_metric([*labels, slot], getattr(figures, name))
            yield from (by_arm, by_slot)
