"""The state that the watchers of one program share."""

import functools
import itertools
import os
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from graphclinic.engine.packages import pack
from graphclinic.engine.worker import Surroundings
from graphclinic.errors import ClinicError
from graphclinic.errortext import Place, running_place
from graphclinic.programs.journal import (
    Copy,
    End,
    Journal,
    Loss,
    Moment,
    OtherBackend,
    OwnError,
    Part,
    Sighting,
)

if TYPE_CHECKING:  # it imports NumPy, which must not load before the program asks for it
    from graphclinic.engine.observations import Outline

_MOST_COPIES = 60


class Session:
    def __init__(
        self, journal: Journal, most_steps: int | None, stop: Callable[[End], None]
    ) -> None:
        self.journal = journal
        self.keys = itertools.count()
        self.steps = 0
        self.epoch: int | None = None
        self.epochs_begun = 0  # in all fits
        self.keras_calls: list[str] = []  # fit, evaluate or predict, outermost first
        self.raised: tuple[BaseException, Part, Moment] | None = None
        self.pid = os.getpid()
        self._most_steps, self._stop = most_steps, stop
        self._started = time.perf_counter()
        self._copies = 0
        self._next_loss = 1
        self._failed: set[str] = set()

    @property
    def now(self) -> Moment:
        return Moment(time.perf_counter() - self._started, self.steps, self.epoch)

    @property
    def has_failed(self) -> bool:
        return bool(self._failed)

    def sight(self, kind: Any, place: Place | None = None, detail: str = "") -> None:
        """Something that belongs to no part. Without a place, it is at the line now running."""
        self.journal.write(Sighting(-1, kind, self.now, place or running_place(), detail))

    def count_step(self, loss: float | None, steps: int = 1) -> None:
        if loss is not None and self.steps + steps >= self._next_loss:
            self.journal.write(Loss(self.now, loss))
            self._next_loss = self.steps + steps + 1 + self.steps // 50  # ever more thinly
        self.steps += steps

    def stop_if_enough(self) -> None:
        if self._most_steps and self.steps >= self._most_steps:
            self._stop(End("stopped", self.now))

    def note_backend(self, name: str) -> None:
        """Steps on another Keras backend are not counted, so a limit on them could not hold."""
        if name != "tensorflow":
            self.journal.write(OtherBackend(name))
            if self._most_steps:
                self._stop(End("stopped", self.now))

    def copy(
        self,
        part: Part,
        purpose: Any,
        subject: Any,
        outline: "Outline",
        changed: Iterable[str] = (),
    ) -> str:
        """Packs a Request, or a function that makes one. Returns why not, where it cannot."""
        self._copies += purpose != "before NaN"
        if self._copies > _MOST_COPIES and purpose != "before NaN":
            return f"only the first {_MOST_COPIES} copies are made"
        try:
            packed = pack(subject, self.journal.folder, fuses=False)
        except ClinicError as refusal:
            return f"it could not be copied ({refusal.__cause__ or refusal})"
        where, now = Surroundings.here(), replace(self.now, call=part.calls)
        self.journal.write(Copy(part.key, purpose, now, packed, outline, where, (*changed,)))
        return ""

    def harmless(self, watch: Callable[..., Any]) -> Callable[..., Any]:
        """An exception of ours must not reach the program. The call then gives None."""

        @functools.wraps(watch)
        def guarded(*args: Any, **kwargs: Any) -> Any:
            try:
                return watch(*args, **kwargs)
            except Exception as error:
                self.note_failure(error)
                return None

        return guarded

    def note_failure(self, error: BaseException) -> None:
        text = f"Some watching was left out, since Graph Clinic itself failed: {error!r:.200}"
        if text not in self._failed and len(self._failed) < 5:
            self._failed.add(text)
            self.journal.write(OwnError(text))
