"""Noticing the steps that the watcher cannot copy, so that the report does not call them clean."""

import os
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import tensorflow as tf

from graphclinic.engine.harness import asked_by_tensorflow
from graphclinic.engine.subject import definition_of
from graphclinic.errortext import Place, running_place
from graphclinic.programs.journal import Unwatched
from graphclinic.programs.session import Session
from graphclinic.tfcompat import private


def _takes_gradients(graph: Any) -> bool:
    """TensorFlow names the ops of a backward pass after the tape or after `tf.gradients`."""
    definition = graph.as_graph_def()
    bodies = [definition.node, *(function.node_def for function in definition.library.function)]
    names = (f"/{node.name}" for nodes in bodies for node in nodes)
    return any("/gradient_tape/" in name or "/gradients/" in name for name in names)


class UnwatchedSteps:
    """`is_watching` says whether the main thread is inside a call that is being watched."""

    def __init__(self, session: Session, is_watching: Callable[[], bool]) -> None:
        self._session, self._is_watching = session, is_watching
        self._main = threading.current_thread()
        self._seen: weakref.WeakSet[Any] = weakref.WeakSet()
        self._said: set[str] = set()

    @contextmanager
    def watching(self) -> Iterator[None]:
        with (
            private.intercepted("concrete.run", self._note_graph),
            private.intercepted("function.call", self._note_function),
            private.intercepted("tape.gradient", self._note_gradient),
        ):
            yield

    def _is_in_another_thread(self) -> bool:
        # A thread that Python did not start is one of TensorFlow's, and runs a py_function.
        thread = threading.current_thread()
        return thread is not self._main and not isinstance(thread, threading._DummyThread)

    def _say(self, name: str, place: Place | None, why: str) -> None:
        entry = f"{name}{f' at {place}' if place else ''}: {why}"
        if entry not in self._said and os.getpid() == self._session.pid:
            self._said.add(entry)
            self._session.journal.write(Unwatched(entry))

    def _note_function(self, proceed: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_another_thread() and function not in self._seen and tf.executing_eagerly():
            self._seen.add(function)
            if place := self._session.harmless(definition_of)(function):
                self._say("the tf.function", place, "it ran in another thread")
        return proceed(function, *args, **kwargs)

    def _note_gradient(self, proceed: Any, *args: Any, **kwargs: Any) -> Any:
        if self._is_in_another_thread() and tf.executing_eagerly() and not asked_by_tensorflow():
            self._say("the gradient", running_place(), "it was taken in another thread")
        return proceed(*args, **kwargs)

    def _note_graph(self, proceed: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Every graph that runs comes here, even one that a library made or that was loaded."""
        is_unwatched = not self._is_watching() or self._is_in_another_thread()
        if is_unwatched and function not in self._seen and tf.executing_eagerly():
            self._seen.add(function)
            if self._session.harmless(_takes_gradients)(function.graph):
                why = "it ran as a concrete function, in a library's own graph or in another thread"
                self._say("the training step", running_place(), why)
        return proceed(function, *args, **kwargs)
