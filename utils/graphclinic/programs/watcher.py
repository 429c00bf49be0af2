"""The patches under which a program runs. They look, and change nothing."""

import os
import re
import threading
import time
import weakref
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import keras
import tensorflow as tf

from graphclinic.engine.modes import Mode
from graphclinic.engine.subject import definition_of
from graphclinic.errortext import Place, is_called_by_user, running_place
from graphclinic.programs import fits, habits, readings
from graphclinic.programs.callbacks import Callbacks
from graphclinic.programs.calls import WatchedCalls
from graphclinic.programs.journal import Part
from graphclinic.programs.pipelines import Pipelines
from graphclinic.programs.session import Session
from graphclinic.programs.shuffles import Shuffles
from graphclinic.programs.storage import Storage
from graphclinic.programs.tapes import Tapes
from graphclinic.programs.unwatched import UnwatchedSteps
from graphclinic.tfcompat import private
from graphclinic.tfcompat.objects import DrawnBatch, all_layers, keras_step, unwrap

_MOST_ALIKE = 3  # functions from one line that are examined; the rest are only counted
_GATHERS = re.compile(r"\S.* for .* in ")
_NEW_DATASET = ("map", "filter", "shuffle", "batch", "repeat")
_STEPS = ("train_step", "test_step", "predict_step")
_ITERATORS = (tf.data.Iterator, tf.distribute.DistributedIterator)


def _as_keras_traces_it(model: Any, step: str, mode: Mode) -> Any:
    if (method := getattr(model(), step, None)) is None:
        return None
    return (
        method
        if mode is Mode.EAGER
        else tf.function(method, autograph=False, reduce_retracing=True)
    )


def _drawn_call(args: tuple[DrawnBatch], _: Any) -> readings.Call:
    return (args[0].get_next(),), {}


class Watcher:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._thread = threading.get_ident()
        self._watched: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._alike: Counter[object] = Counter()
        self._called: dict[int, WatchedCalls] = {}  # more than once
        self._running: WatchedCalls | None = None
        self._pipelines, self._tapes = Pipelines(session), Tapes(session)
        self._callbacks = Callbacks(session)
        self._unwatched = UnwatchedSteps(session, lambda: self._running is not None)
        self._write = session.journal.write
        self._shuffles, self._storage = Shuffles(session), Storage(session)
        self._compiled: weakref.WeakKeyDictionary[Any, dict[str, Any]] = weakref.WeakKeyDictionary()
        self._compiled_at: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self._steps_by_epoch: list[int] = []
        self._start = session.harmless(self._start_watching)
        self._before = session.harmless(WatchedCalls.before)
        self._after = session.harmless(WatchedCalls.after)

    @contextmanager
    def watching(self) -> Iterator[None]:
        listeners: dict[str, private.Listener] = {
            "function.call": self._note_function,
            "strategy.run": self._note_eager_step,
            "tape.start": self._note_tape,
            "tape.gradient": self._note_gradient,
            "optimizer.apply": self._note_update,
            "loss_scale.apply": self._note_scaled_update,
            "model.compile": self._note_compile,
            "epoch.begin": self._note_epoch,
            "dataset.iter": self._note_iterator,
            "dataset.from_generator": self._pipelines.note_generator,
            "dataset.shuffle": self._shuffles.note_shuffle,
            "dataset.cache": self._shuffles.note_cache,
            "model.save": self._storage.note_save,
            "saved_model.save": self._storage.note_export,
            "checkpoint.restore": self._storage.note_restore,
            "dataset.shard": self._shuffles.note_shard,
            "dataset.take": partial(self._shuffles.note_cut, "take"),
            "dataset.skip": partial(self._shuffles.note_cut, "skip"),
        }
        for name in ("fit", "evaluate", "predict"):
            listeners[f"model.{name}"] = partial(self._note_keras_call, name)
        for name in ("map", "filter", "flat_map", "interleave"):
            listeners[f"dataset.{name}"] = self._pipelines.note_stage
        with ExitStack() as stack:
            for name in _NEW_DATASET:
                looks = partial(self._note_new_dataset, name)
                stack.enter_context(private.intercepted(f"dataset.{name}", looks))
            stack.enter_context(private.intercepted("dataset.filter", self._shuffles.note_filter))
            stack.enter_context(private.intercepted("dataset.cache", self._pipelines.note_cache))
            stack.enter_context(self._unwatched.watching())
            for site, listener in listeners.items():
                stack.enter_context(private.intercepted(site, listener))
            try:
                yield
            finally:
                self.close()

    def close(self) -> None:
        self._tapes.close()
        for watched in self._called.values():
            watched.write()
            self._session.harmless(watched.note_last_call)()

    def _is_outermost(self) -> bool:
        ours = threading.get_ident() == self._thread and os.getpid() == self._session.pid
        return ours and self._running is None and tf.executing_eagerly()

    def _new(
        self, name: str, kind: Any, place: Place | None, mode: Mode, subject: Any
    ) -> WatchedCalls:
        self._alike[name, place] += 1
        part = Part(next(self._session.keys), name, kind, place, mode)
        return WatchedCalls(self._session, part, subject, self._alike[name, place] <= _MOST_ALIKE)

    def _new_step(self, model: Any, step: str, mode: Mode) -> WatchedCalls:
        place = definition_of(getattr(model, step)) or definition_of(model) or running_place()
        subject = partial(_as_keras_traces_it, weakref.ref(model), step, mode)
        watched = self._new(f"{type(model).__name__}.{step}", "keras step", place, mode, subject)
        watched.trains = step == "train_step"
        watched.part = replace(
            watched.part,
            weights=readings.weights_hash(model),
            compiled=readings.compiled_hash(model, self._compiled.get(model, {})),
            compiled_at=self._compiled_at.get(model),
        )
        return watched

    def _start_watching(self, function: Any, argument: Any) -> tuple[WatchedCalls, Any] | None:
        """Also gives the function that finds a call's own arguments, if they can be found."""
        inner, options = unwrap(function)
        if found := keras_step(inner):
            model, step, batch_in = found
            watched = self._new_step(model, step, Mode.XLA if model.jit_compile else Mode.GRAPH)
            watched.steps = model.steps_per_execution
            if batch_in is None:  # the step reads an iterator, so the batches stay in the graph
                if watched.steps == 1 and isinstance(argument, _ITERATORS):
                    return watched, _drawn_call
                batch = self._pipelines.first_batch()
                if batch is None:
                    watched.write(unseen="its batches stay inside the graph")
                watched.part = replace(watched.part, reads_dataset=True)
                return watched, batch and (lambda *_: ((batch,), {}))
            return watched, lambda args, _: ((batch_in(args),), {})
        place = definition_of(function)
        if (
            place is None
            and not isinstance(inner, keras.Layer)
            and not isinstance(getattr(inner, "__self__", None), keras.Layer)
        ):
            return None  # a library's own
        name = place.function if place else type(getattr(inner, "__self__", inner)).__name__
        mode = Mode.XLA if options["jit_compile"] else Mode.GRAPH
        mode = Mode.EAGER if tf.config.functions_run_eagerly() else mode
        watched = self._new(name, "function", place or running_place(), mode, weakref.ref(function))
        return watched, lambda args, kwargs: (args, kwargs)

    def _watch(
        self, watched: WatchedCalls, call: Any, run: Callable[[], Any], traces: Callable[[], int]
    ) -> Any:
        session = self._session
        if call:
            self._before(watched, call)
        else:
            watched.calls += 1
        self._running, started = watched, time.perf_counter()
        try:
            result = run()
        except Exception as error:
            session.raised = error, watched.part, watched.now
            session.harmless(watched.note_failed_call)(call, error)
            raise
        finally:
            self._running = None
        session.raised = None  # the program has carried on after any earlier error
        seconds = time.perf_counter() - started
        loss = self._after(watched, call, result, traces(), seconds) if call else None
        if watched.calls > 1:
            self._called[watched.part.key] = watched
        if watched.trains:
            session.count_step(loss, watched.steps)
            session.stop_if_enough()
        return result

    def _note_function(self, proceed: Any, function: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_outermost():
            if function not in self._watched:
                self._watched[function] = self._start(function, args[0] if args else None)
            if found := self._watched[function]:
                watched, call_of = found
                if call_of is _drawn_call:
                    args = (DrawnBatch.read_from(args[0]),)
                run = partial(proceed, function, *args, **kwargs)
                call = call_of and call_of(args, kwargs)
                return self._watch(watched, call, run, function.experimental_get_tracing_count)
        return proceed(function, *args, **kwargs)

    def _note_eager_step(
        self, proceed: Any, strategy: Any, fn: Any, *args: Any, **kwargs: Any
    ) -> Any:
        """Keras comes here without a tf.function when it runs eagerly."""
        model, run = getattr(fn, "__self__", None), partial(proceed, strategy, fn, *args, **kwargs)
        if not (isinstance(model, keras.Model) and fn.__name__ in _STEPS and self._is_outermost()):
            return run()
        steps = self._watched.setdefault(model, {})
        if fn.__name__ not in steps:
            steps[fn.__name__] = self._new_step(model, fn.__name__, Mode.EAGER)
        return self._watch(steps[fn.__name__], (tuple(kwargs.get("args", ())), {}), run, int)

    def _note_tape(self, proceed: Any, tape: Any) -> Any:
        if self._is_outermost():
            self._session.stop_if_enough()
            self._session.harmless(self._tapes.starting)(tape)
        return proceed(tape)

    def _note_gradient(
        self, proceed: Any, tape: Any, target: Any, sources: Any, *args: Any, **kwargs: Any
    ) -> Any:
        found = proceed(tape, target, sources, *args, **kwargs)
        if self._is_outermost():
            self._session.harmless(self._tapes.note_gradient)(tape, target, sources, found)
        elif self._running and self._running.part.kind == "function":
            leaves = tf.nest.flatten(sources)
            self._running.trains |= any(
                isinstance(each, tf.Variable | keras.Variable) for each in leaves
            )
        return found

    def _note_update(self, proceed: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if not self._is_outermost():
            return proceed(optimizer, *args, **kwargs)
        self._tapes.note_update()
        result = proceed(optimizer, *args, **kwargs)
        self._session.harmless(self._tapes.note_optimizer)(optimizer, args[1] if args[1:] else ())
        self._session.stop_if_enough()
        return result

    def _note_scaled_update(self, proceed: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_outermost():
            self._session.harmless(self._tapes.note_loss_scale)(optimizer)
        return proceed(optimizer, *args, **kwargs)

    def _note_new_dataset(self, method: str, proceed: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = proceed(*args, **kwargs)
        place = running_place() if is_called_by_user() else None
        if place and self._session.harmless(habits.is_discarded)(place, method):
            self._session.sight("discarded dataset", place, method)
        return dataset

    def _note_iterator(self, proceed: Any, dataset: Any) -> Any:
        # A loop that is a comprehension gathers the labels. Any other may be training.
        if is_called_by_user() and (place := running_place()) and _GATHERS.search(place.source):
            self._session.harmless(self._shuffles.note_read)(dataset, "loop")
        return self._pipelines.note_iterator(proceed, dataset)

    def _note_keras_call(
        self, name: str, proceed: Any, model: Any, /, *args: Any, **kwargs: Any
    ) -> Any:
        session, given = self._session, {**dict(zip("xy", args, strict=False)), **kwargs}
        if name == "predict":
            session.harmless(self._shuffles.note_read)(given.get("x"), name)
        elif name == "fit" and not definition_of(model.train_step):
            session.harmless(self._shuffles.note_pairs)(given.get("x"))
        self._tapes.note_update()
        epoch, counted = session.epoch, self._is_outermost() and not session.keras_calls
        if counted:
            self._steps_by_epoch = []
        session.keras_calls.append(name)
        try:
            result = proceed(model, *args, **kwargs)
            if name == "fit" and counted:
                session.harmless(self._note_fit)(model, given)
            return result
        finally:
            session.keras_calls.pop()
            session.epoch = epoch

    def _note_fit(self, model: Any, given: dict[str, Any]) -> None:
        is_ours = keras.backend.backend() == "tensorflow" and not self._session.has_failed
        if is_ours and not definition_of(model.make_train_function):  # else steps go uncounted
            compiled, now = self._compiled.get(model, {}), self._session.now
            self._write(fits.read(model, given, compiled, self._steps_by_epoch, now))

    def _note_epoch(
        self, proceed: Any, callbacks: Any, epoch: int, *args: Any, **kwargs: Any
    ) -> Any:
        self._session.epoch = epoch + 1
        self._session.epochs_begun += 1
        self._session.harmless(self._callbacks.look_at)(callbacks.callbacks)
        if self._session.keras_calls == ["fit"]:
            self._steps_by_epoch.append(self._session.steps)
        return proceed(callbacks, epoch, *args, **kwargs)

    def _note_compile(self, proceed: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
        result = proceed(model, *args, **kwargs)
        self._compiled[model] = {**dict(zip(("optimizer", "loss"), args, strict=False)), **kwargs}
        self._compiled_at[model] = running_place()
        if kwargs.get("jit_compile") is True and not (model.jit_compile or model.run_eagerly):
            layers = [
                f"`{each.name}` ({type(each).__name__})"
                for each in all_layers(model)
                if not each.supports_jit
            ]
            self._session.sight("XLA off", detail=", ".join(layers[:3]))
        return result
