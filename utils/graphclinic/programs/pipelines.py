"""Watching tf.data: the functions that it traces, and whether epochs repeat their draws."""

import functools
import glob
import inspect
import itertools
import os
from collections import Counter
from dataclasses import replace
from typing import Any

import tensorflow as tf

from graphclinic.engine import graphs, state
from graphclinic.engine.draws import is_random
from graphclinic.engine.observations import GraphOp, Outline
from graphclinic.engine.subject import Request, Subject, definition_of
from graphclinic.errortext import Place, running_place
from graphclinic.programs.journal import CacheFile, Part, Sighting
from graphclinic.programs.session import Session
from graphclinic.tfcompat import datasets

_MOST_BYTES = 50 * 10**6
_ELEMENTS = 3


def first_elements(function: Any, source: tf.data.Dataset) -> Request:
    calls = [each if type(each) is tuple else (each,) for each in source.take(_ELEMENTS)]
    spec = source.element_spec
    signature = spec if type(spec) is tuple else (spec,)
    return Request(tf.function(function, input_signature=signature), calls, {})


def _why_not_again(dataset: Any) -> str:
    stages = [stage for stage, _ in datasets.stages(dataset)]
    if any(map(datasets.writes_files, stages)):
        return "it is not run again, since its pipeline writes files"
    if sum(map(datasets.bytes_held, stages)) > _MOST_BYTES:
        return f"it is not run again, since its pipeline holds over {_MOST_BYTES // 10**6} MB"
    return ""


def _first_of(dataset: tf.data.Dataset) -> Any:
    return next(iter(dataset))


class FirstElement:
    """It stands for a batch that must not be read here, and becomes one when it is copied."""

    __slots__ = ("_dataset",)

    def __init__(self, dataset: tf.data.Dataset) -> None:
        self._dataset = dataset

    def __reduce__(self) -> Any:
        return _first_of, (self._dataset,)


class _WatchedGenerator:
    """Stands for the function that `from_generator` calls at the start of each pass."""

    def __init__(self, make: Any, session: Session, place: Place | None) -> None:
        self._make, self._session, self._place = make, session, place
        self._passes = itertools.count()

    def __call__(self, *given: Any) -> Any:
        made, is_second = self._make(*given), next(self._passes) == 1
        if is_second and inspect.isgenerator(made) and made.gi_frame is None:
            self._session.harmless(self._session.sight)("used-up generator", self._place)
        return made

    def __reduce__(self) -> Any:
        return functools.partial, (self._make,)  # a copy is not watched


def _draws(function: Any) -> object:
    return state.positions(state.generators(Subject.live(Request(function, [()], {}))))


class Pipelines:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._random: dict[str, tuple[Part, list[GraphOp]]] = {}  # by the traced function's name
        self._passes: Counter[str] = Counter()
        self._counted: dict[str, object] = {}
        self._seen: Counter[Place | None] = Counter()
        self._last_read: Any = None

    def note_stage(self, proceed: Any, source: Any, *args: Any, **kwargs: Any) -> Any:
        """Listens at `map`, `filter`, `flat_map` and `interleave`."""
        session = self._session
        function = next((each for each in (*args, *kwargs.values()) if callable(each)), None)
        place = session.harmless(definition_of)(function) if function else None
        if place is None or not tf.executing_eagerly():
            return proceed(source, *args, **kwargs)
        part = Part(next(session.keys), f"{place.function} in tf.data", "pipeline", place)
        before = session.harmless(_draws)(function)
        try:
            dataset = proceed(source, *args, **kwargs)
        except Exception as error:
            session.raised = error, part, session.now
            session.journal.write(part)
            raise
        session.harmless(self.add)(part, dataset, before != session.harmless(_draws)(function))
        return dataset

    def add(self, part: Part, dataset: Any, drew_in_python: bool) -> None:
        session = self._session
        self._seen[part.place] += 1
        function, traced = datasets.function_of(dataset)
        ops = graphs.list_ops(traced.graph, graphs.Origins()) if traced else []
        if drawing := [op for op in ops if is_random(op.type)]:
            keeps_state = any(each.dtype == tf.resource for each in traced.captured_inputs)
            stateful = [op for op in drawing if keeps_state or not op.type.startswith("Stateless")]
            self._random[traced.graph.name + str(id(traced))] = part, stateful
        if self._seen[part.place] > 1:
            return
        if places := tuple(dict.fromkeys(op.place for op in drawing if op.place)):
            session.journal.write(Sighting(part.key, "draws", session.now, near=places))
        if fixed := traced and graphs.draws_with_fixed_key(traced.graph):
            session.journal.write(Sighting(part.key, "fixed key", session.now, fixed[0]))
        if drew_in_python:
            near = tuple(dict.fromkeys(op.place for op in ops if op.place))
            session.journal.write(
                Sighting(part.key, "python draw", session.now, part.place, near=near)
            )
        (source,) = datasets.sources(dataset)
        part = replace(part, reads_dataset=True)
        session.journal.write(part)
        if "MapDataset" not in type(dataset).__name__ or "Flat" in type(dataset).__name__:
            unseen = "only its tracing is watched"
        elif not (unseen := _why_not_again(source)):
            subject = functools.partial(first_elements, function, source)
            unseen = session.copy(
                part, "first call", subject, Outline(part.place, _ELEMENTS, is_graph=True)
            )
        session.journal.write(replace(part, unseen=unseen))

    def note_generator(self, proceed: Any, make: Any, *args: Any, **kwargs: Any) -> Any:
        if not callable(make):
            return proceed(make, *args, **kwargs)
        return proceed(_WatchedGenerator(make, self._session, running_place()), *args, **kwargs)

    def note_cache(self, proceed: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        self._session.harmless(self._note_cache_file)(args[0] if args else kwargs.get("filename"))
        return proceed(dataset, *args, **kwargs)

    def _note_cache_file(self, name: Any) -> None:
        if name := tf.get_static_value(name) if tf.is_tensor(name) else name:
            prefix = os.path.abspath(os.fsdecode(name))
            found = frozenset(glob.glob(f"{glob.escape(prefix)}_*"))
            self._session.journal.write(CacheFile(prefix, found))

    def note_iterator(self, proceed: Any, dataset: Any) -> Any:
        self._last_read = dataset
        if self._random and self._session.keras_calls[-1:] in ([], ["fit"]):
            self._session.harmless(self.count_pass)(dataset)
        return proceed(dataset)

    def first_batch(self) -> "FirstElement | None":
        """Of the dataset that was opened last."""
        dataset = self._last_read
        return None if dataset is None or _why_not_again(dataset) else FirstElement(dataset)

    def count_pass(self, dataset: Any) -> None:
        session = self._session
        if "TakeDataset" in type(dataset).__name__ and not session.keras_calls:
            return  # a look at a few examples
        for stage, after in datasets.stages(dataset):
            traced = datasets.function_of(stage)[1]
            name = traced.graph.name + str(id(traced)) if traced else ""
            part, ops = self._random.get(name, (None, []))
            # Keras may open several iterators for one epoch, and one before the first.
            same_epoch = session.keras_calls and self._counted.get(name) == (session.epoch or 1)
            if not (part and ops) or same_epoch:
                continue
            self._counted[name] = session.epoch or 1
            self._passes[name] += 1
            if self._passes[name] != 2:
                continue
            seeded = [op for op in ops if op.settings.get("seed") or op.settings.get("seed2")]
            if any("CacheDataset" in kind for kind in after):
                session.journal.write(Sighting(part.key, "cached draws", session.now, ops[0].place))
            elif seeded:
                shuffled = any(
                    "Shuffle" in type(each).__name__ for each, _ in datasets.stages(stage)
                )
                place = seeded[0].place
                sighting = Sighting(
                    part.key, "replayed draws", session.now, place, shuffled=shuffled
                )
                session.journal.write(sighting)


def watch_built(session: Session, dataset: tf.data.Dataset) -> None:
    """A pipeline that was traced before anyone watched, as if it were read for two epochs."""
    pipelines = Pipelines(session)
    for stage, _ in reversed(list(datasets.stages(dataset))):
        function = datasets.function_of(stage)[0]
        if function and (place := definition_of(function)):
            part = Part(next(session.keys), f"{place.function} in tf.data", "pipeline", place)
            pipelines.add(part, stage, drew_in_python=False)
    pipelines.count_pass(dataset)
    pipelines.count_pass(dataset)
