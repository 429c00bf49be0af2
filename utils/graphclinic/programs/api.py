"""The ways into watching a program: a file, a Keras method, a dataset, or a notebook's cell."""

import linecache
import sys
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from graphclinic.diagnosis import api as functions
from graphclinic.diagnosis.report import Report
from graphclinic.engine import worker
from graphclinic.engine.experiment import failure_after, workbench
from graphclinic.engine.observations import Failure
from graphclinic.engine.packages import pack
from graphclinic.errors import ClinicError, OwnFailure
from graphclinic.guard import Guard, Refusal, Refused, guarding
from graphclinic.processes import Limits, WorkerLost, scratch, tell
from graphclinic.programs import endings, scripts
from graphclinic.programs.head_start import HeadStart
from graphclinic.programs.journal import End, Journal, Note, OtherBackend, OwnError
from graphclinic.programs.launch import Launch
from graphclinic.programs.report import ProgramReport
from graphclinic.programs.review import Review
from graphclinic.programs.session import Session
from graphclinic.programs.supervisor import run_program
from graphclinic.tfcompat.writes import keep_generated_code_in
from graphclinic.tpu.environment import require_compiler

_KERAS_METHODS = ("fit", "evaluate", "predict")
_WRITING_CALLBACKS = (
    "ModelCheckpoint",
    "CSVLogger",
    "TensorBoard",
    "BackupAndRestore",
    "RemoteMonitor",
)


@dataclass(frozen=True)
class Options:
    xla: bool = False
    tpu: str | None = None
    steps: int | None = None
    timeout: float | None = None
    memory_gb: float | None = None

    def __post_init__(self) -> None:
        Limits(self.timeout, self.memory_gb)
        if self.steps is not None and not (isinstance(self.steps, int) and self.steps > 0):
            raise ClinicError(f"steps must be a whole number from 1, not {self.steps!r}")
        if self.tpu:
            require_compiler(self.tpu)

    @property
    def limits(self) -> Limits:
        return Limits(self.timeout, self.memory_gb)

    def review(self, journal: Journal, files: Sequence[str], whole: bool = False) -> ProgramReport:
        """`whole` says that all of `files` ran under watch."""
        review = Review(journal, files, self.limits, self.xla, self.tpu)
        return review.report(journal.all(End)[-1], files if whole else ())


class _Stopped(BaseException):
    """Ends a program that runs in a process which must live on."""

    def __init__(self, end: End) -> None:
        self.end = end


def _stop(end: End) -> None:
    raise _Stopped(end)


def diagnose_program(
    path: Path, arguments: Sequence[str], options: Options, output: Any = None
) -> ProgramReport:
    """Run a script or a notebook once, and watch it. `output` takes its standard output."""
    linecache.checkcache()
    files = scripts.code_files(path.absolute())
    with workbench() as folder:
        launch = Launch(str(path), list(arguments), options.steps)
        journal = run_program(launch, folder, output, HeadStart(options.limits))
        return options.review(journal, files, whole=True)


def watch_here(
    run: Callable[[], object], journal: Journal, steps: int | None, in_scratch: bool = False
) -> BaseException | None:
    """Watch code in this process, and return the error that ended it, if there was one."""
    import keras

    from graphclinic.programs.watcher import Watcher

    session = Session(journal, steps, _stop)

    def stop_at(refusal: Refusal) -> None:
        _stop(endings.refused(session, refusal))

    try:
        with ExitStack() as stack:
            session.note_backend(keras.backend.backend())
            stack.enter_context(Watcher(session).watching())
            stack.enter_context(endings.watching_threads(session))
            if in_scratch:
                keep_generated_code_in(scratch.root())  # AutoGraph's cache outlives the view
                guard = Guard(scratch.new_folder(journal.folder), scratch.root(), False, stop_at)
                stack.enter_context(guarding(guard))
            run()
    except _Stopped as stopped:
        journal.write(stopped.end)
    except (Exception, SystemExit, KeyboardInterrupt) as error:
        journal.write(endings.ending(session, error))
        return error
    else:
        journal.write(endings.ending(session, None))
    return None


def watch_copy(packed: bytes, folder: Path, steps: int | None) -> None:
    """The worker's task. Each record goes to the caller at once, in case the worker is lost."""
    from graphclinic.engine.packages import unpack

    method, args, kwargs = unpack(packed)
    journal = Journal(folder, lambda record: tell(record=record))
    # By name, since the method was bound before it was patched.
    watch_here(lambda: getattr(method.__self__, method.__name__)(*args, **kwargs), journal, steps)


def _watch_method(call: tuple[Any, ...], journal: Journal, options: Options) -> None:
    where = worker.Surroundings.here()
    if where.keras_backend != "tensorflow":
        journal.records += [OtherBackend(where.keras_backend), End("stopped")]
        return
    try:
        worker.run(
            f"{__name__}:watch_copy",
            pack(call, journal.folder),
            journal.folder,
            options.steps,
            limits=Limits(None, options.memory_gb),
            surroundings=where,
            keeps_writes_in=journal.folder,
            on_news=lambda news: journal.receive(news["record"]) if "record" in news else None,
        )
    except Refused as refused:
        journal.write(End("refused", failure=Failure.refused(refused.refusal)))
    except OwnFailure as failure:
        journal.records += [OwnError(str(failure)), End("stopped")]
    except WorkerLost as lost:
        journal.write(End("raised", failure=failure_after(lost)))
    except KeyboardInterrupt:
        journal.write(End("interrupted"))


def _diagnose_method(
    method: Any, args: Any, kwargs: Mapping[str, Any], options: Options
) -> ProgramReport:
    def writes_files(callback: Any) -> bool:
        return any(base.__name__ in _WRITING_CALLBACKS for base in type(callback).__mro__)

    given = kwargs.get("callbacks") or []
    given = list(given) if isinstance(given, list | tuple) else [given]
    kwargs = {**kwargs, "callbacks": [each for each in given if not writes_files(each)]}
    with workbench() as folder:
        journal = Journal(folder)
        for each in filter(writes_files, given):
            journal.write(Note(f"{type(each).__name__} was left out, since it writes files."))
        _watch_method((method, args, kwargs), journal, options)
        return options.review(journal, functions.users_files())


def _diagnose_dataset(dataset: Any, options: Options) -> ProgramReport:
    from graphclinic.programs.pipelines import watch_built

    with workbench() as folder:
        journal = Journal(folder)
        watch_built(Session(journal, None, _stop), dataset)
        journal.write(End("finished"))
        return options.review(journal, functions.users_files())


def diagnose(fn: Any, /, *args: Any, **kwargs: Any) -> Report:
    """Run `fn(*args, **kwargs)` eagerly, as a graph and under XLA, for value and gradient.

    It runs on a copy, in another process: nothing that it does reaches the caller. The keywords
    `timeout`, `memory_gb`, `tpu` and `gradients` are as for `diagnose_calls`, unless `fn` has such
    a parameter.

    Given a model's `fit`, `evaluate` or `predict`, it watches a copy do that, and also takes `xla`
    and, for `fit`, `steps`. Given a `tf.data.Dataset`, it examines the functions that it maps.
    """
    tensorflow, keras = sys.modules.get("tensorflow"), sys.modules.get("keras")
    is_dataset = tensorflow and isinstance(fn, tensorflow.data.Dataset)
    is_model = keras and isinstance(getattr(fn, "__self__", None), keras.Model)
    if not (is_dataset or (is_model and fn.__name__ in _KERAS_METHODS)):
        return functions.diagnose(fn, *args, **kwargs)
    ours = {"xla", "tpu", "timeout", "memory_gb"} | (
        {"steps"} if is_model and fn.__name__ == "fit" else set()
    )
    options = Options(**{name: kwargs.pop(name) for name in kwargs.keys() & ours})
    kwargs.pop("gradients", None)  # only what the program differentiates ever is
    if is_dataset and (args or kwargs):
        raise ClinicError("A dataset takes no arguments: write diagnose(dataset).")
    return (
        _diagnose_dataset(fn, options)
        if is_dataset
        else _diagnose_method(fn, args, kwargs, options)
    )
