"""Finding the detectors in the faults' folders, and asking them about a symptom."""

import inspect
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from importlib import import_module
from typing import Any

from graphclinic.faults.context import Context
from graphclinic.faults.diagnostics import Diagnostic
from graphclinic.faults.entries import CATALOGUE, fault_id_of

# A detector's file needs no other import from here.
__all__ = ["Context", "Diagnostic", "detector"]


@dataclass(frozen=True)
class Detector:
    function: Callable[..., Diagnostic | bool | None]
    priority: int
    measured: bool

    @property
    def fault(self) -> str:
        return fault_id_of(self.function.__module__.split(".")[-2])

    @property
    def symptom(self) -> type:
        return next(iter(inspect.signature(self.function).parameters.values())).annotation

    def __call__(self, symptom: Any, context: Context) -> Diagnostic | None:
        takes_context = self.function.__code__.co_argcount == 2
        found = self.function(symptom, context) if takes_context else self.function(symptom)
        if not found:
            return None
        return replace(
            found if isinstance(found, Diagnostic) else symptom.diagnostic,
            fault=self.fault,
            detector=self.function.__name__,
            measured=self.measured,
        )


def detector(priority: int, measured: bool = True) -> Callable[[Any], Detector]:
    """Mark a function in a fault's `detect.py`.

    The type of its first parameter says which symptom or event it reads. A second parameter gets
    the `Context`. It returns a `Diagnostic`, or True for the symptom's own, or else nothing. Of the
    detectors for one symptom, the one with the highest `priority` is asked first. Pass
    `measured=False` if the cause is inferred from an error message or from the source.
    """
    return lambda function: Detector(function, priority, measured)


@cache
def detectors() -> dict[type, list[Detector]]:
    """By the symptom that they read, in the order in which they are asked."""
    found = defaultdict(list)
    for path in sorted(CATALOGUE.glob("*/detect.py")):
        module = import_module(f"{__package__}.catalogue.{path.parent.name}.detect")
        for each in vars(module).values():
            if isinstance(each, Detector):
                found[each.symptom].append(each)
    return {kind: sorted(own, key=lambda each: -each.priority) for kind, own in found.items()}


def detect(symptom: Any, context: Context) -> Iterator[Diagnostic]:
    """Every fault that the symptom shows."""
    asked = (each(symptom, context) for each in detectors().get(type(symptom), ()))
    return filter(None, asked)


def first_cause(symptom: Any, context: Context) -> Diagnostic:
    """The first fault that fits, or else the symptom's own diagnostic."""
    return next(detect(symptom, context), None) or symptom.diagnostic
