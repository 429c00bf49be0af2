"""What a detector can ask for beside its symptom, mostly to find the line to change."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.observations import ApiCall, FunctionInfo, LineEffects, Trace
from graphclinic.errortext import Place


def last_name(path: str) -> str:
    """The `step` of `self.step`, or the `loss` of `history['loss'][0]`."""
    return re.findall(r"[A-Za-z_]\w*", path)[-1]


@dataclass(frozen=True)
class Context:
    """Anything that needs another run of the function is only worked out when it is asked for."""

    info: FunctionInfo = FunctionInfo()
    open_experiment: Callable[[], Experiment | None] = lambda: None

    @cached_property
    def experiment(self) -> Experiment | None:
        """On a copy of the function, if there is one."""
        return self.open_experiment()

    @property
    def effects(self) -> LineEffects:
        return self.experiment.line_effects if self.experiment else LineEffects()

    @property
    def first_trace(self) -> Trace | None:
        """The ops of the function's first eager call."""
        if not self.experiment:
            return None
        run = self.experiment.run(RunConfig(Mode.EAGER))
        return run.calls[0].trace if run.calls else run.failed_trace

    def api_calls(self, name: str, config: RunConfig | None = None) -> list[ApiCall]:
        """Those that were recorded and, given `config`, those that the copy makes in such a run."""
        own = self.experiment.api_calls(config) if config and self.experiment else []
        return [call for call in (*self.info.api_calls, *own) if name in call.names]

    def line_of(self, *names: str, config: RunConfig | None = None) -> Place | None:
        """The line of the last call with one of these names. Earlier names are preferred."""
        found = (call for name in names for call in reversed(self.api_calls(name, config)))
        return next((call.place for call in found if call.is_direct), None)

    def line_that_changes(self, path: str) -> Place | None:
        """Of a Python object. A copy may reach the same object by another path."""
        changes = self.effects.changes
        alike = (place for other, place in changes.items() if last_name(other) == last_name(path))
        return changes.get(path) or next(alike, None)
