"""Reading the value that a training tape differentiates, without adding anything to a graph.

Inside a graph that value can be read only if the function returns it, or gives it to a Keras
`Mean` metric, whose sum then grows by it.
"""

import math
import weakref
from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from graphclinic.engine.graphs import traced_place
from graphclinic.engine.harness import asked_by_tensorflow
from graphclinic.errortext import Place, running_place
from graphclinic.record.recording import Part
from graphclinic.record.session import Session
from graphclinic.record.watchers.readings import has_variables
from graphclinic.tfcompat import private
from graphclinic.tfcompat.lazy import tf
from graphclinic.tfcompat.objects import plain, view


@dataclass(frozen=True)
class Loss:
    function: str  # empty for a tape outside any function
    place: Place | None  # of the call of `tape.gradient`
    step: int  # from 1
    value: float | None  # None if it cannot be read


@dataclass
class _Reader:
    """Where the loss of one tape in a graph can be read."""

    output: int | None  # its position among the function's results
    metric: Any
    before: tuple[float, float] | None  # the metric's sum and count before the call


def _sum_and_count(metric: Any) -> tuple[float, float]:
    return float(view(plain(metric.total))), float(view(plain(metric.count)))


class Losses:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._readers: dict[int, dict[Place | None, _Reader]] = defaultdict(dict)  # by part
        self._next_step: dict[tuple[str, Place | None], int] = {}
        self._used_metrics = weakref.WeakSet[Any]()
        # These three are gathered while one call is traced.
        self._targets: dict[Place | None, Any] = {}
        self._averaged: list[tuple[Any, Any]] = []  # a value, and the metric that was given it
        self._unscaled: dict[int, Any] = {}  # by the id of the scaled loss

    def listeners(self) -> dict[str, private.Listener]:
        return {
            "tape.gradient": self._note_gradient,
            "mean.update": self._note_mean,
            "loss_scale.scale": self._note_scaling,
        }

    def _is_due(self, function: str, place: Place | None) -> bool:
        return self._session.steps >= self._next_step.get((function, place), 0)

    def _write(self, function: str, place: Place | None, value: float | None) -> None:
        steps = self._session.steps
        self._next_step[function, place] = steps + 1 + steps // 50  # A long run is sampled thinly.
        self._session.write(Loss(function, place, steps + 1, value))

    def _note_scaling(self, proceed: Any, optimizer: Any, loss: Any) -> Any:
        scaled = proceed(optimizer, loss)
        self._unscaled = {id(scaled): loss}
        return scaled

    def _note_mean(self, proceed: Any, metric: Any, values: Any, *args: Any, **kwargs: Any) -> Any:
        if self._session.running and tf.is_symbolic_tensor(values):
            self._averaged.append((values, metric))
        else:
            self._used_metrics.add(metric)
        return proceed(metric, values, *args, **kwargs)

    def _note_gradient(
        self, proceed: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        part, loss = self._session.running, self._unscaled.pop(id(target), target)
        is_watched = part or self._session.is_outermost()
        if is_watched and has_variables(sources) and not asked_by_tensorflow():
            if not tf.executing_eagerly():
                self._targets[traced_place()] = loss
            elif self._is_due(name := part.name if part else "", place := running_place()):
                terms = (view(plain(each)).real.sum(dtype=float) for each in tf.nest.flatten(loss))
                self._write(name, place, float(sum(terms)))  # A tape differentiates the sum.
        return proceed(tape, target, sources, *args, **kwargs)

    def _reader_of(self, target: Any) -> _Reader:
        def is_target(tensor: Any) -> bool:
            while tf.is_symbolic_tensor(tensor) and tensor is not target:
                # Keras multiplies a replica's loss by the number of replicas before it logs it.
                for_replicas = tensor.op.type == "Mul" and "replica_" in tensor.op.name
                if not (for_replicas or tensor.op.type in ("Identity", "Cast")):
                    break
                tensor = tensor.op.inputs[0]
            return tensor is target

        if not tf.is_symbolic_tensor(target):
            return _Reader(None, None, None)
        is_outermost = not isinstance(target.graph.outer_graph, private.FuncGraph)
        outputs = tf.nest.flatten(target.graph.structured_outputs) if is_outermost else []
        output = next((index for index, each in enumerate(outputs) if is_target(each)), None)
        for values, metric in self._averaged if target.shape.rank == 0 else ():
            # A function that creates variables is traced twice, so each graph is counted alone.
            updates = (each for each, its_metric in self._averaged if its_metric is metric)
            is_alone = sum(each.graph is values.graph for each in updates) == 1
            if output is None and is_target(values) and (is_alone or "replica_" in values.op.name):
                return _Reader(None, metric, None if metric in self._used_metrics else (0.0, 0.0))
        return _Reader(output, None, None)

    def before_call(self, part: Part) -> None:
        self._targets, self._averaged = {}, []
        for place, reader in self._readers[part.key].items():
            is_read = reader.metric and self._is_due(part.name, place)
            reader.before = _sum_and_count(reader.metric) if is_read else None

    def after_call(self, part: Part, result: Any, went_bad: bool) -> None:
        readers = self._readers[part.key]
        readers |= {place: self._reader_of(target) for place, target in self._targets.items()}
        self._used_metrics.update(metric for _, metric in self._averaged)
        self._targets, self._averaged = {}, []
        for place, reader in readers.items():
            if not (went_bad or self._is_due(part.name, place)):
                continue
            if reader.output is not None:
                value = view(tf.nest.flatten(result)[reader.output]).real.sum(dtype=float)
                self._write(part.name, place, float(value))
            elif not reader.metric:
                self._write(part.name, place, None)
            else:
                total, count = _sum_and_count(reader.metric)
                if not math.isfinite(total):
                    self._write(part.name, place, total)
                elif reader.before and count > reader.before[1]:
                    value = (total - reader.before[0]) / (count - reader.before[1])
                    self._write(part.name, place, value)
