"""The worker's tasks that run a copy once more, to find which of its lines does what."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from types import FrameType
from typing import Any

import tensorflow as tf

from graphclinic.engine import state
from graphclinic.engine.api_calls import ApiCalls
from graphclinic.engine.harness import Harness
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.engine.observations import ApiCall, LineEffects
from graphclinic.engine.subject import Subject
from graphclinic.errortext import Place, is_user_file
from graphclinic.tfcompat import hooks

_SECONDS = 10.0  # Reading the state after every line is slow, so a long call is followed in part.
_MOST_VISITS = 3  # to one line, after which it has shown what it does
_CLOCKS = ("time", "time_ns", "perf_counter", "monotonic", "now", "today")


@contextmanager
def following_lines(note: Callable[[FrameType, str, Any], None]) -> Iterator[None]:
    """Call `note(frame, event, result)` for each "call", "line" and "return" in the user's code."""

    def trace(frame: FrameType, event: str, result: Any) -> Any:
        if not is_user_file(frame.f_code.co_filename):
            return None
        note(frame, event, result)
        return trace

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        yield
    finally:
        sys.settrace(earlier)


def call_as_written(harness: Harness, calls: list[tuple[Any, ...]]) -> None:
    """Even eagerly, tf.map_fn and its relatives would run AutoGraph's version of a function."""
    function = tf.autograph.experimental.do_not_convert(harness.function)
    for args in calls:
        function(*args, **harness.subject.kwargs)


class _Follower:
    def __init__(self, subject: Subject) -> None:
        self.effects = LineEffects()
        self._subject, self._generators = subject, state.generators(subject)
        self._state, self._positions = self._read()
        self._running: list[Place] = []  # the line that each of the user's frames is at
        self._deadline = time.monotonic() + _SECONDS

    def _read(self) -> tuple[dict[str, object], bytes]:
        return state.python_state(self._subject), state.positions(self._generators)

    def _note_effects_of(self, place: Place) -> None:
        if self.effects.visits[place] > _MOST_VISITS or time.monotonic() > self._deadline:
            return
        before, positions = self._state, self._positions
        self._state, self._positions = self._read()
        for path, value in self._state.items():
            if before.get(path) != value:
                self.effects.changes.setdefault(path, place)
        if positions != self._positions:
            self.effects.draws.append(place)

    def note_line(self, frame: FrameType, event: str, result: Any) -> None:
        place = Place(frame.f_code.co_filename, frame.f_lineno, frame.f_code.co_name)
        with hooks.own_code():
            if self._running:
                self._note_effects_of(self._running[-1])
        if event == "call":
            self._running.append(place)
        elif event == "line":
            self._running[-1] = place
            self.effects.visits[place] += 1
        elif event == "return":
            self.effects.last_return = self._running.pop()
            # `type` would give the wrapper that TensorFlow puts around an eager TensorArray.
            self.effects.returns.setdefault(result.__class__.__name__, place)

    def note_builtin(self, frame: FrameType, event: str, called: Any) -> None:
        """The clock and the system's entropy have no state that could be compared."""
        if event == "c_call" and self._running:
            is_clock = called.__name__ in _CLOCKS and is_user_file(frame.f_code.co_filename)
            if is_clock or called.__name__ == "urandom":
                self.effects.clock_reads.append(self._running[-1])


def effects(packed: bytes) -> LineEffects:
    """What each line does to Python's state, in an eager run."""
    subject = Subject(packed)
    subject.is_live = True  # so that the user's objects inside Keras's are reached too
    follower = _Follower(subject)
    sys.setprofile(follower.note_builtin)
    try:
        # The lines before an error have run all the same.
        with following_lines(follower.note_line), suppress(Exception):
            call_as_written(Harness(subject, RunConfig(Mode.EAGER)), subject.sequence)
    finally:
        sys.setprofile(None)
    return follower.effects


def api_calls(packed: bytes, config: RunConfig) -> list[ApiCall]:
    """Those that the function makes in this configuration, up to its error."""
    harness, found = Harness(Subject(packed), config), list[ApiCall]()
    with hooks.listening(ApiCalls(found.append).listeners_while_tracing()), suppress(Exception):
        for args in harness.subject.sequence:
            harness.function(*args, **harness.subject.kwargs)
    return found
