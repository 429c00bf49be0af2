"""One fault at one line. It travels as data from its detector to the report."""

from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any

from graphclinic.engine.modes import Mode
from graphclinic.engine.observations import Failure, Layer
from graphclinic.errortext import Place
from graphclinic.faults.entries import UNKNOWN
from graphclinic.messages import Message
from graphclinic.record.recording import Moment, Part


class Severity(StrEnum):
    FINDING = "finding"
    ADVICE = "advice"  # It is true, but it does no harm.


@dataclass(frozen=True)
class Diagnostic:
    place: Place | None
    observations: tuple[Message, ...]
    fault: str = UNKNOWN
    detector: str = ""  # the name of the function that named the fault
    measured: bool = False  # An experiment showed the cause. Otherwise it is only likely.
    severity: Severity = Severity.FINDING
    mode: Mode | None = None  # of the run that went wrong
    error: Failure | None = None
    variable: str = ""  # the variable or Python object that it is about
    layer: Layer | None = None
    source: str = ""  # the text of the line, since the file may change before it is reported

    function: str = ""  # the part of a program in which it showed
    step: int = 0  # the training step that was running or, if none was, the last one
    in_training_step: bool = False
    epoch: int | None = None
    call: int = 0  # from 1, or 0 if the number of the call does not matter
    on_repeat: bool = False  # It only showed when we made the last call a second time.
    replayed: bool = False  # It was found by running earlier steps again, on a copy.

    @classmethod
    def of(cls, place: Place | None, key: str, /, **values: Any) -> "Diagnostic":
        """`key` names the sentence that says what was observed, and `values` go into it."""
        return cls(place, (Message(key, **values),))

    @property
    def is_advice(self) -> bool:
        return self.severity is Severity.ADVICE

    def noting(self, key: str, /, **values: Any) -> "Diagnostic":
        """With one more sentence on what was observed."""
        return replace(self, observations=(*self.observations, Message(key, **values)))

    def at(self, place: Place | None) -> "Diagnostic":
        """At that line, if it is known."""
        return replace(self, place=place or self.place)

    def in_layer(self, layer: Layer | None) -> "Diagnostic":
        return replace(self, layer=layer)

    def about(self, variable: str) -> "Diagnostic":
        return replace(self, variable=variable)

    def advice_if(self, does_no_harm: bool) -> "Diagnostic":
        return replace(self, severity=Severity.ADVICE if does_no_harm else Severity.FINDING)

    def during(self, part: Part, moment: Moment) -> "Diagnostic":
        """Placed in the run of a program."""
        return replace(
            self,
            function=part.name,
            step=moment.step + part.trains,
            in_training_step=part.trains,
            epoch=moment.epoch,
            call=moment.call if moment.call > 1 else self.call,
        )
