"""Each run of an experiment, as the state remembers it."""

import logging
import shlex

import msgspec

from tiderec.schema.arms import shares
from tiderec.schema.configuration import arms
from tiderec.schema.fields import parse_time
from tiderec.schema.settings import Settings
from tiderec.schema.times import END_MS

MAX_FINISHED = 20  # trials whose reports are kept, besides the latest

log = logging.getLogger(__name__)


class Trial(msgspec.Struct):
    number: int  # from 1. Each counts from nothing
    name: str
    definition: str  # its section of the settings, as JSON
    shares: dict[str, float]
    models: dict[str, str]
    breaks: list[tuple[int, int]]  # nothing counts after the first time and up to the second

    @property
    def is_running(self) -> bool:
        return self.breaks[-1][1] < END_MS

    def counts(self, time: int) -> bool:
        return not any(start < time <= stop for start, stop in self.breaks)


class Trials(msgspec.Struct):
    trial: Trial | None = None  # the latest, which may have ended
    finished: list[Trial] = []  # those that another has followed, the oldest first

    def follow(self, settings: Settings, clock: int) -> None:
        """Has the latest trial go on, end or resume, as these settings call for, or else begins a new one."""
        experiment = settings.experiment
        last = self.trial
        if last and last.definition == _definition(settings):
            if not last.is_running:
                log.warning("The experiment %r goes on from where it had ended.", last.name)
                last.breaks[-1] = last.breaks[-1][0], clock
            return
        if last and last.is_running:
            last.breaks.append((clock, END_MS))
            said = "changed, so it counts from nothing again" if last.name == experiment.name else "ended"
            log.warning("The experiment %r has %s. Its report so far is kept.", last.name, said)
        if not experiment.name:
            return
        if last:
            self.finished = [*self.finished, last][-MAX_FINISHED:]
        models = {name: one.models.products for name, one in arms(settings).items() if name}
        before = (-1, parse_time(experiment.start) - 1 if experiment.start else -1)
        number = last.number + 1 if last else 1
        self.trial = Trial(number, experiment.name, _definition(settings), shares(experiment.arms), models, [before])

    def why_stale(self, settings: Settings, is_deliberate: bool) -> str | None:
        """Why these settings would undo a newer change, or None if they would not.

        Settings that are not deliberate come from a file that nobody is known to have edited.
        """
        if (last := self.trial) is None:
            return None
        definition = _definition(settings)
        if definition != last.definition and any(definition == one.definition for one in self.finished):
            return (
                f"they hold the experiment {settings.experiment.name!r} as it was before {last.name!r} replaced it. "
                "To run it again, give it a new name"
            )
        ends = last.is_running and not settings.experiment.name
        resumes = not last.is_running and definition == last.definition
        if (ends or resumes) and not is_deliberate:
            wanted, name = ("end", "") if ends else ("resume", last.name)
            return (
                f"the config file would {wanted} the experiment {last.name!r}, but this folder has not seen it edited. "
                f"To {wanted} it, give --set {shlex.quote(f'experiment.name={name}')}"
            )
        return None


def _definition(settings: Settings) -> str:
    return msgspec.json.encode(settings.experiment).decode()
