"""One function with its arguments: in a file, or live in a notebook."""

import os
from pathlib import Path

from graphclinic.analyze import keras_use
from graphclinic.analyze.function import RUN_MODES, Examination
from graphclinic.engine import drafts, worker
from graphclinic.engine.experiment import LOADING_SECONDS, Experiment
from graphclinic.engine.packages import users_files
from graphclinic.engine.worker import WorkerEnv
from graphclinic.errortext import is_cell
from graphclinic.messages import Message
from graphclinic.processes import Limits, WorkerLost
from graphclinic.repair.draft import Draft
from graphclinic.repair.proof.callers import CopiedCall
from graphclinic.repair.sources import Sources
from graphclinic.repair.targets import helper_calls
from graphclinic.repair.targets.base import NotShown, Part, State, Target


def _examined(draft: Draft, experiment: Experiment, gradients: bool, xla: bool = True) -> State:
    modes = RUN_MODES if xla else RUN_MODES[:-1]
    analysis = Examination(experiment, gradients, modes=modes).analysis()
    if experiment.ask(f"{keras_use.__name__}:is_model", "looking for a Keras model") is True:
        analysis.notes.append(Message("only_the_forward_pass"))
    return State(draft, analysis, [Part("", experiment, analysis.outcomes, gradients)])


class FunctionFile(Target):
    def __init__(
        self, path: Path, function: str, folder: Path, limits: Limits, gradients: bool
    ) -> None:
        super().__init__(Sources(), folder)
        self._path, self._function = path, function
        self._limits, self._gradients = limits, gradients
        self.sources.read(path)

    def loaded(self, draft: Draft) -> Experiment:
        with self.in_place(draft):
            return Experiment.of_file(self._path, self._function, self.folder, self._limits)

    def helpers(self, state: State, lines: list[tuple[str, int]]) -> list[CopiedCall]:
        task = f"{helper_calls.__name__}:calls_while_loading"
        with self.in_place(state.draft):
            # The file may set variables that count only before TensorFlow loads.
            environment = state.parts[0].experiment.env.environment
            env = WorkerEnv(environment, os.getcwd())
            try:
                copies = worker.run(
                    task,
                    *(str(self._path), self._function, lines, self.folder),
                    limits=Limits(LOADING_SECONDS, self._limits.memory_gb),
                    env=env,
                    keeps_writes_in=self.folder,
                    may_download=True,
                )
            except WorkerLost as lost:
                raise NotShown("not_loaded_again", error=str(lost)) from None
        return self.copied_calls(copies, [str(self._path)], self._limits)

    def diagnose(self, draft: Draft) -> State:
        experiment = self.loaded(draft)
        with self.in_place(draft):
            return _examined(draft, experiment, self._gradients)


class LiveFunction(Target):
    def __init__(self, experiment: Experiment, folder: Path, gradients: bool, xla: bool) -> None:
        super().__init__(Sources(filter(is_cell, users_files())), folder)
        self._experiment, self._gradients, self._xla = experiment, gradients, xla

    def diagnose(self, draft: Draft) -> State:
        if not (experiment := self.swapped(self._experiment, Draft(), draft)):
            raise NotShown("change_not_in_copy")
        try:
            for name, module in draft.edited.items():
                drafts.show_as(name, module.code)
            return _examined(draft, experiment, self._gradients, self._xla)
        finally:
            for name, module in draft.originals.items():
                drafts.show_as(name, module.code)
