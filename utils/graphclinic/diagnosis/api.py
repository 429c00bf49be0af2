"""The ways into a diagnosis."""

import linecache
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from graphclinic.diagnosis import gaps
from graphclinic.diagnosis.examination import Examination
from graphclinic.diagnosis.progress import Progress
from graphclinic.diagnosis.report import Report
from graphclinic.engine.experiment import Experiment, workbench
from graphclinic.engine.packages import user_modules
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.errortext import is_cell, running_place
from graphclinic.guard import Refused
from graphclinic.processes import Limits
from graphclinic.tpu.environment import require_compiler

_OPTIONS = {"timeout", "memory_gb", "tpu", "gradients"}


def report_after(error: Refused | OwnFailure | KeyboardInterrupt) -> Report:
    """The report of a diagnosis that ended before it had any result."""
    if isinstance(error, Refused):  # while a file was being loaded
        gap = gaps.refused("The file was stopped.", error.refusal)
    else:
        gap = gaps.own_failure(str(error)) if isinstance(error, OwnFailure) else gaps.INTERRUPTED
    return Report({}, [], (gap.reason,), incomplete=(gap,), _interrupted=gap is gaps.INTERRUPTED)


def _examine(prepare: Callable[[Path], Experiment], gradients: bool, chip: str | None) -> Report:
    if not isinstance(gradients, bool):
        raise ClinicError(f"gradients must be True or False, not {gradients!r}")
    if chip:
        require_compiler(chip)
    try:
        with workbench() as folder:
            experiment = prepare(folder)
            with Progress() as experiment.on_wait:
                return Examination(experiment, gradients, chip).report()
    except (Refused, OwnFailure) as error:
        return report_after(error)
    except KeyboardInterrupt:
        pass  # raised afresh, without our frames
    raise KeyboardInterrupt


def users_files() -> list[str]:
    """The calling file, a notebook's cells from the newest, and the user's modules."""
    caller = running_place()
    cells = [name for name in reversed(linecache.cache) if is_cell(name)]
    modules = (str(module.__file__) for module in user_modules(list(sys.modules)))
    return list(dict.fromkeys([*([caller.file] if caller else []), *cells, *modules]))


def diagnose(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Report:
    """The part of `graphclinic.diagnose` that takes a function."""
    from graphclinic.engine.subject import parameter_names

    options = {name: kwargs.pop(name) for name in (kwargs.keys() & _OPTIONS) - parameter_names(fn)}
    return diagnose_calls(fn, [args], kwargs=kwargs, **options)


def diagnose_calls(
    fn: Callable[..., Any],
    calls: Iterable[Sequence[Any]],
    *,
    kwargs: Mapping[str, Any] | None = None,
    timeout: float | None = None,
    memory_gb: float | None = None,
    tpu: str | None = None,
    gradients: bool = True,
) -> Report:
    """Diagnose all of `calls`, made in order, and look for retraces and recompiles among them.

    Each call is a tuple of arguments; `kwargs` goes to every one. `timeout` (seconds) and
    `memory_gb` limit each run; by default they follow the function's size and the free memory.
    `tpu` names a chip, such as "v5e", to compile for as well. With `gradients=False`, nothing is
    differentiated that the function does not differentiate itself.
    """
    from graphclinic.engine.subject import Request

    limits, request = Limits(timeout, memory_gb), Request.checked(fn, calls, kwargs or {})
    return _examine(
        lambda folder: Experiment.of_request(request, users_files(), folder, limits), gradients, tpu
    )


def diagnose_file(
    path: str | Path,
    function: str = "fn",
    *,
    timeout: float | None = None,
    memory_gb: float | None = None,
    tpu: str | None = None,
    gradients: bool = True,
) -> Report:
    """Diagnose a function in a file that defines `make_args()`, `make_calls()` or both."""
    limits = Limits(timeout, memory_gb)
    file = Path(path).absolute()
    if not file.is_file():
        raise ClinicError(f"{path} is {'not a file' if file.exists() else 'not there'}")
    if file.suffix == ".ipynb":
        raise ClinicError(f"{path} is a notebook: call diagnose(fn, *args) in one of its cells")
    linecache.cache.pop(str(file), None)
    linecache.checkcache()
    return _examine(
        lambda folder: Experiment.of_file(file, function, folder, limits), gradients, tpu
    )
