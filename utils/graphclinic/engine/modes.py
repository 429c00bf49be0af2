"""The ways of running a function."""

from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from enum import StrEnum
from typing import Any, Protocol


class Mode(StrEnum):
    EAGER = "eager"
    GRAPH = "graph"
    XLA = "xla"
    TPU = "tpu"  # compiled, and never run

    @property
    def phrase(self) -> str:
        phrases = {"eager": "eagerly", "graph": "as a graph", "xla": "under XLA"}
        return phrases.get(self, "for the TPU")


class Change(Protocol):
    """Other conditions for a run. It must pickle and hash."""

    def prepare(self, subject: Any) -> None: ...

    def during_call(self) -> AbstractContextManager[object]: ...


@dataclass(frozen=True)
class RunConfig:
    mode: Mode
    gradient: bool = False  # under a tape of ours
    shared_draws: bool = False  # with random numbers that are the same in every mode
    keeps_graphs: bool = False  # of an eager run: its tf.functions are not made to run eagerly
    change: Change | None = None

    @property
    def key(self) -> str:
        """Its name in a report."""
        return f"{self.mode}_grad" if self.gradient else str(self.mode)

    @property
    def phrase(self) -> str:
        return f"in the gradient {self.mode.phrase}" if self.gradient else self.mode.phrase

    def in_mode(self, mode: Mode) -> "RunConfig":
        return replace(self, mode=mode)
