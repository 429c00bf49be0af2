"""Beginning the experiments while the program still runs."""

import subprocess
from contextlib import suppress
from dataclasses import replace

import psutil

from graphclinic.diagnosis.examination import RUN_MODES
from graphclinic.engine import worker
from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Way
from graphclinic.engine.observations import Failure
from graphclinic.errors import ClinicError
from graphclinic.processes import Limits, WorkerLost
from graphclinic.programs.journal import Copy, Journal

# With less free memory than this, a copy's runs could take what the program needs.
_ROOM = 12e9
_READING_SECONDS = 60


def experiment_on(copy: Copy, journal: Journal, limits: Limits) -> Experiment:
    """Raises ClinicError if the copy's input comes from a dataset that cannot be read."""
    experiment = Experiment(copy.packed, copy.outline, copy.surroundings, journal.folder, limits)
    if not any(part.reads_dataset for part in journal.parts() if part.key == copy.key):
        return experiment
    # The dataset is read only once. If it shuffles, each run would get other elements.
    reader = experiment.of_other(copy.packed)
    reader.limits = replace(limits, timeout=limits.timeout or _READING_SECONDS)
    packed = reader.ask("probes:with_inputs_read", "reading its input", journal.folder)
    if isinstance(packed, Failure):
        raise ClinicError(f"its input could not be read again: {packed.brief}")
    return experiment.of_other(packed)


def _begin(copy: Copy, journal: Journal, limits: Limits, process: subprocess.Popen[bytes]) -> None:
    experiment = experiment_on(copy, journal, limits)
    mode = next(part.mode for part in journal.parts() if part.key == copy.key)
    for each in RUN_MODES[: RUN_MODES.index(mode) + 1]:
        if process.poll() is not None or psutil.virtual_memory().available < _ROOM:
            break
        if experiment.run(Way(each)).failure:
            return  # the program's own load may be the cause, so it is tried again later
    journal.begun[copy.key, copy.purpose] = experiment


class HeadStart:
    """Starts the worker once a copy says how TensorFlow is set up, and runs that first copy."""

    def __init__(self, limits: Limits) -> None:
        self._limits, self._is_done = limits, False

    def __call__(self, process: subprocess.Popen[bytes], journal: Journal) -> None:
        if self._is_done or not (copies := journal.all(Copy)):
            return
        self._is_done = True
        with suppress(WorkerLost, ClinicError):  # an experiment meets that again, and says so
            where = copies[0].surroundings
            worker.run("graphclinic.engine.probes:warm", limits=Limits(), surroundings=where)
            _begin(copies[0], journal, self._limits, process)
