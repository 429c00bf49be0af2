"""What a watched program reports as it goes, so that even an abort loses nothing.

The records hold environment variables, and so they are never written to disk.
"""

from __future__ import annotations

import os
import pickle
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

from graphclinic.engine.modes import Mode
from graphclinic.errortext import Place
from graphclinic.processes import wire

if TYPE_CHECKING:  # these import NumPy, which must not load before the program asks for it
    from graphclinic.engine.experiment import Experiment
    from graphclinic.engine.observations import Failure, Outline, Repeat, Trace
    from graphclinic.engine.worker import Surroundings


@dataclass(frozen=True)
class Moment:
    seconds: float = 0.0
    step: int = 0  # training steps finished
    epoch: int | None = None  # from 1, inside `fit`
    call: int = 0  # of the part, from 1

    def phrase(self, in_training_step: bool = False) -> str:
        """Such as "at step 3, epoch 1", or "" before anything has happened."""
        epoch = f", epoch {self.epoch}" if self.epoch else ""
        if in_training_step:
            return f"at step {self.step + 1}{epoch}"
        call = [f"at call {self.call}"] * (self.call > 1)
        return ", ".join([*call, *[f"after step {self.step}{epoch}"] * bool(self.step)])


@dataclass(frozen=True)
class Part:
    """A function that the program runs as a graph, or a tape that it uses eagerly."""

    key: int
    name: str
    kind: Literal["function", "keras step", "pipeline", "eager tape"]
    place: Place | None
    mode: Mode = Mode.GRAPH
    calls: int = 0
    trains: bool = False
    unseen: str = ""  # what could not be watched of it
    weights: int | None = None  # of a Keras step: a hash of some, as it began
    compiled: int | None = None  # of a Keras step: a hash of its model, and how that was compiled
    compiled_at: Place | None = None
    reads_dataset: bool = False  # its copy takes its batch from a copy of a dataset

    def at(self, moment: Moment) -> str:
        """The start of a sentence that says where and when."""
        return ", ".join(filter(None, [f"In {self.name}", moment.phrase(self.trains)]))


@dataclass(frozen=True)
class Copy:
    """A part as it stood at one moment, packed."""

    key: int
    purpose: Literal[
        "first call", "as traced", "changed", "new value", "before NaN", "failed call", "last call"
    ]
    moment: Moment
    packed: bytes
    outline: Outline
    surroundings: Surroundings
    changed: tuple[str, ...] = ()  # the Python state that differs from when it was traced


@dataclass(frozen=True)
class Work:
    """A call that traced or compiled. One with a "new value" compiled if XLA depends on that."""

    key: int
    kind: Literal["trace", "compilation", "new value"]
    moment: Moment
    seconds: float
    repeats: tuple[Repeat, ...] = ()


@dataclass(frozen=True)
class Sighting:
    key: int
    kind: Literal[
        "NaN",
        "raised",
        "leak",
        "python draw",
        "replayed draws",
        "cached draws",
        "XLA off",
        "idle variable",
        "reshuffled split",
        "reshuffled predictions",
        "fixed key",
        "short config",
        "cached order",
        "discarded dataset",
        "shuffled apart",
        "reshuffled input",
        "new optimizers",
        "nothing traced",
        "nothing restored",
        "used-up generator",
        "rebound variable",
        "draws",
    ]
    moment: Moment
    place: Place | None = None
    detail: str = ""
    shuffled: bool = False  # of draws: the examples come in another order each time
    near: tuple[Place, ...] = ()
    batches: tuple[int, int] | None = None  # of an error: the size before, and the new one
    files: tuple[str, ...] = ()  # the user's, filled in for the detectors
    lacks_targets: bool = False  # of an error: the batch was the inputs alone


@dataclass(frozen=True)
class Fit:
    """A call of Keras's `fit` that returned."""

    place: Place | None
    steps: tuple[int, ...]  # of each epoch
    steps_asked: int | None  # for each epoch
    logged: tuple[str, ...]
    monitored: tuple[str, ...]
    function_metrics: tuple[Place, ...]
    metric_classes: tuple[str, ...]
    loss: str  # its name, or that of its class
    unlisted_metrics: tuple[str, ...]  # attributes of the model that `model.metrics` lacks
    model: Place | None  # its train_step or its call, if that is the user's
    idle_regularizers: tuple[str, ...]  # the layers that have one which their weights lack
    validation_split: float
    class_sizes: tuple[int, ...]  # empty unless the labels are sorted by class


@dataclass(frozen=True)
class Drift:
    """How a new trace differs from the old one."""

    place: Place | None  # of the first op that differs
    other_variables: bool  # the same ops, on other variables


@dataclass(frozen=True)
class EagerStep:
    key: int
    moment: Moment
    trace: Trace


@dataclass(frozen=True)
class LossScale:
    """The gradients of a tape went to an optimizer that divides them by `scale`."""

    key: int
    step: int
    scale: float


@dataclass(frozen=True)
class Loss:
    moment: Moment
    value: float


@dataclass(frozen=True)
class End:
    how: Literal["finished", "raised", "stopped", "refused", "interrupted", "terminated"]
    moment: Moment = Moment()
    failure: Failure | None = None
    key: int | None = None  # of the part that the error came out of
    used_tensorflow: bool = True
    status: int = 0  # of a program that failed without showing an error


@dataclass(frozen=True)
class ThreadFailed:
    end: End


@dataclass(frozen=True)
class Note:
    text: str


@dataclass(frozen=True)
class OwnError:
    """Graph Clinic itself failed, and so some watching was left out."""

    text: str


@dataclass(frozen=True)
class OtherBackend:
    name: str


@dataclass(frozen=True)
class Unwatched:
    """A step that ran where the watcher could not copy it."""

    entry: str  # its name and the reason


@dataclass(frozen=True)
class CacheFile:
    """A tf.data pipeline caches to files whose names start with `prefix`."""

    prefix: str
    found_there: frozenset[str]  # those that an earlier run had made


def pipe_writer(inherited: int) -> Callable[[bytes], None]:
    """A function that sends a record through a pipe that this process has inherited."""
    if sys.platform == "win32":
        import msvcrt

        inherited = msvcrt.open_osfhandle(inherited, 0)
    else:  # the reader waits for the pipe to close, so no child may hold it open
        nowhere = os.open(os.devnull, os.O_WRONLY)
        os.register_at_fork(after_in_child=lambda: os.dup2(nowhere, inherited))
    os.set_inheritable(inherited, False)
    pipe, lock, owner = os.fdopen(inherited, "wb"), threading.Lock(), os.getpid()

    def send(record: bytes) -> None:
        if os.getpid() == owner:
            with lock:
                wire.send(pipe, record)

    return send


@dataclass
class Journal:
    folder: Path  # for the large arrays of its copies
    send: Callable[[bytes], None] | None = None  # set if the records go to another process
    records: list[Any] = field(default_factory=list)
    # Experiments that did not wait for the program to end, by their copy's key and purpose.
    begun: dict[tuple[int, str], Experiment] = field(default_factory=dict)

    def write(self, record: object) -> None:
        # It is pickled even to stay in this process, because a trace goes on changing.
        (self.send or self.receive)(pickle.dumps(record))

    def receive(self, record: bytes) -> None:
        self.records.append(pickle.loads(record))

    def read_from(self, descriptor: int) -> None:
        with os.fdopen(descriptor, "rb") as pipe:
            while (record := wire.receive(pipe)) is not None:
                self.receive(record)

    def all(self, kind: type, key: int | None = None) -> list[Any]:
        found: list[Any] = [each for each in self.records if type(each) is kind]
        return [each for each in found if key is None or each.key == key]

    def parts(self) -> list[Part]:
        """Each as it was last written."""
        return list({part.key: part for part in self.all(Part)}.values())
