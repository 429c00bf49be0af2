"""An error, an abort or a run that does not end."""

from collections.abc import Sequence
from dataclasses import dataclass

from graphclinic.engine.modes import RunConfig
from graphclinic.engine.observations import ApiCall, Failure, GraphOp
from graphclinic.errortext import Place
from graphclinic.faults.context import Context
from graphclinic.faults.diagnostics import Diagnostic


@dataclass(frozen=True)
class MatchedError:
    """One of the fault's own messages matches, so only that fault's detectors are asked.

    An answer counts as evidence, and its priority ranks the faults that share the message. A match
    of `clues` or `failing_line` counts as 100. A detector that only finds a better line takes 0.
    """

    failure: Failure
    config: RunConfig
    diagnostic: Diagnostic
    stack: Sequence[Place]  # the user's lines, from the innermost out to the function's `def`

    def made_on_the_stack(self, name: str, context: Context) -> list[ApiCall]:
        """The calls with this name that come from one of the functions which were running."""
        running = {(each.file, each.function) for each in self.stack if each.function != "<module>"}
        calls = context.api_calls(name, self.config)
        return [call for call in calls if (call.place.file, call.place.function) in running]

    def made_with(self, option: str, context: Context) -> Place | None:
        """The line that gave this option to one of the tf.functions which were running."""
        running = {place.function for place in self.stack}
        calls = context.api_calls(option, self.config)
        return next((call.place for call in reversed(calls) if call.subject in running), None)

    def nearest(self, calls: list[ApiCall]) -> Place:
        """The failing line, if it made one of the calls. Otherwise the line of the last one."""
        places = [call.place for call in calls]
        return next((place for place in self.stack if place in places), places[-1])


@dataclass(frozen=True)
class FailedRun:
    """Any failure. `diagnostic` has the fault whose message fits best, if there is one."""

    failure: Failure
    config: RunConfig
    ops: Sequence[GraphOp]  # of the function's graph, if it has one
    diagnostic: Diagnostic


@dataclass(frozen=True)
class StalledLoop:
    """A run timed out in a loop, and nothing that could end that loop changes."""

    failure: Failure
    place: Place


@dataclass(frozen=True)
class FailedInPipeline:
    """An error from tracing a function for tf.data."""

    failure: Failure
    diagnostic: Diagnostic


@dataclass(frozen=True)
class FailedOnBatch:
    """A step failed with an error for which the catalogue only has a general entry, or none."""

    message: str  # TensorFlow's
    batch_sizes: tuple[int, int] | None  # the one before and the new one, if they differ
    lacks_targets: bool
    diagnostic: Diagnostic


@dataclass(frozen=True)
class FailedAfterLeak:
    failure: Failure
    path: str  # of the Python object in which tracing left a symbolic tensor
    diagnostic: Diagnostic
