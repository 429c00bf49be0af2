"""One comparison: the old function, run eagerly, against the new one on each input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from graphclinic.engine.comparison import Different, NotCompared, compare
from graphclinic.engine.experiment import Experiment, stray_draws
from graphclinic.engine.modes import Mode, Way
from graphclinic.engine.observations import Failure, Run
from graphclinic.engine.values import Label, Role, Value, Values
from graphclinic.errors import OwnFailure
from graphclinic.repair.proof.comparison import Comparison
from graphclinic.repair.proof.coverage import Line
from graphclinic.repair.proof.leeway import STAND_INS, Leeway, entries, excuse
from graphclinic.repair.proof.pairing import Pairing, Start, Unpaired
from graphclinic.repair.proof.promotion import Narrowing
from graphclinic.repair.proof.variations import VARIATIONS, Variation

_PACKAGE = "graphclinic.repair.proof"
_SLOPES = 4  # entries of a gradient, and gradients of a call, that finite differences check
_LEAST_SECONDS = 10.0
_MOST_INTEGERS = 8  # The number of inputs that are set to their limits.


class _Unfit(Exception):
    """The old function is no reference on this input."""


class _Unsettled(Exception):
    """It is, but the new one could not be held against it."""


@dataclass
class _Differs(Exception):
    text: str
    call: int = 0


def _bad_labels(values: Values) -> set[Label]:
    return {label for label, value in values.items() if value and not value.is_finite}


def _sample(gradient: Value, among: np.ndarray) -> list[int]:
    """The steepest entries, where a slope shows best, and some by chance."""
    steepest = among[np.argsort(-np.abs(entries(gradient)[among]))[: _SLOPES // 2]]
    others = np.random.default_rng(0).permutation(among)[: _SLOPES // 2]
    return list(dict.fromkeys(map(int, [*steepest, *others])))


def _own_failure(failure: Failure) -> OwnFailure:
    error = OwnFailure(failure.brief)
    error.add_note(failure.text)
    return error


class Trial:
    def __init__(
        self,
        old: Experiment,
        new: Experiment,
        folder: Path,
        modes: Sequence[Mode],
        gradients: bool = True,
        leeway: Leeway = Leeway.NONE,
    ) -> None:
        self._old, self._new, self._folder = old, new, folder
        self._modes, self._gradients, self._leeway = modes, gradients, leeway
        self._base = Way(Mode.EAGER)
        self._in_python = False  # only the old function draws there
        self._notes = [STAND_INS[each] for each in leeway]
        self._seen: set[str] = set()
        self._equal: list[Variation] = []
        self._gradient_wanted = self._gradient_held = False
        self._given: tuple[Start, Pairing] | None = None
        self._is_data: dict[Variation, bool] = {}

    def result(self) -> Comparison:
        self._share_draws()
        left_out = []
        for variation in self._variations():
            try:
                if self._try(variation):
                    self._equal.append(variation)
            except _Differs as found:
                return self._different(*self._smallest(variation, found))
            except (_Unfit, _Unsettled) as why:
                if variation == VARIATIONS[0]:
                    return self._answer("not compared", f"Not compared: {why}.")
                left_out.append(f"Left out: {variation}, as {why}.")
        self._notes += left_out
        if self._gradient_wanted and not self._gradient_held:
            lack = "the old gradient is no reference, and finite differences found no slope"
            return self._answer("not compared", f"Not compared: the values are equal, but {lack}.")
        count = len(self._equal)
        inputs = "the one input" if count == 1 else f"the {count} inputs"
        what = "values, gradients and variables" if self._gradient_held else "values and variables"
        where = " and ".join(mode.phrase for mode in self._modes)
        return self._answer("equal", f"Equal on {inputs} tried: {what}, {where}.")

    def _variations(self) -> Iterator[Variation]:
        """The given arguments come first, and their run shows what else there is to vary."""
        yield VARIATIONS[0]
        assert self._given
        start = self._given[0]
        for variation in VARIATIONS[1:]:
            if variation.is_at_a_limit:
                # One at a time, so that an index does not keep the data from being tried.
                yield from (replace(variation, integer=n) for n in start.integers[:_MOST_INTEGERS])
            elif start.variables or not variation.is_of_variables:
                yield variation

    @classmethod
    def reaches(cls, experiment: Experiment, lines: set[Line]) -> bool:
        return bool(lines & cls._ask(experiment, "lines_run", Way(Mode.EAGER)))

    def lines_not_run(self, wanted: set[Line]) -> set[Line]:
        """Those of the new function's lines that no input with equal results has reached."""
        for variation in self._equal:
            if wanted:
                way = replace(self._way(variation), gradient=self._gradients)
                wanted = wanted - self._ask(self._new, "lines_run", way)
        return wanted

    def added_narrowing(self) -> list[Narrowing]:
        """What the new function does in a narrow type more often than the old one does."""
        counts = []
        for experiment in (self._old, self._new):
            answer = experiment.ask(f"{_PACKAGE}.narrowing:narrowing_calls", "checking dtypes")
            if isinstance(answer, Failure):
                raise _own_failure(answer)
            counts.append(answer)
        return list(counts[1] - counts[0])

    def _answer(self, verdict: Any, reason: str, **more: Any) -> Comparison:
        tried = tuple(map(str, self._equal))
        return Comparison(verdict, reason, tried, notes=tuple(dict.fromkeys(self._notes)), **more)

    def _different(self, variation: Variation, found: _Differs) -> Comparison:
        inputs = self._ask(self._old, "inputs", self._way(variation, of_old=True), found.call)
        when = f", at call {found.call + 1}" if found.call else ""
        reason = f"Different on {variation}{when}: {found.text}."
        answer = self._answer("different", reason, counter_example=inputs)
        return replace(answer, tried=(*answer.tried, str(variation)))

    def _smallest(self, variation: Variation, found: _Differs) -> tuple[Variation, _Differs]:
        for rows in (1, 2) if variation.rows != 1 else ():
            try:
                self._try(smaller := replace(variation, rows=rows))
            except _Differs as again:
                if again.text.split()[:3] == found.text.split()[:3]:  # and not another fault
                    return smaller, again
            except (_Unfit, _Unsettled):
                continue
        return variation, found

    @staticmethod
    def _ask(experiment: Experiment, task: str, *args: Any) -> Any:
        answer = experiment.ask(f"{_PACKAGE}.probes:{task}", "comparing", *args)
        if isinstance(answer, Failure):
            raise _own_failure(answer)
        return answer

    def _share_draws(self) -> None:
        old, new = self._old.run(self._base), self._new.run(Way(self._modes[0]))
        python = [any(call.draws_in_python for call in run.calls[1:]) for run in (old, new)]
        self._in_python = python[0] and bool(new.draws)
        if old.draws or new.draws:
            self._base = replace(self._base, shared_draws=True)
            self._notes.append("Both were given the same random draws.")

    def _way(self, variation: Variation, of_old: bool = False) -> Way:
        variation = replace(variation, shares_python_draws=of_old and self._in_python)
        if self._given and not of_old:
            pairing = self._given[1]
            variation = replace(variation, integer=pairing.new_name(variation.integer))
            if variation.is_of_variables:  # The old function has no such variables to vary.
                variation = replace(variation, spared=pairing.added_variables)
        return replace(self._base, change=None if variation == Variation() else variation)

    def _reference(self, way: Way) -> Run:
        """Another input may make a loop endless, so it gets little more time than the given."""
        limits, given = self._old.limits, self._old.run(Way(Mode.EAGER))
        if way.change and not limits.timeout:
            self._old.limits = replace(limits, timeout=round(_LEAST_SECONDS + 30 * given.seconds))
        try:
            return self._old.run(way)
        finally:
            self._old.limits = limits

    def _try(self, variation: Variation) -> bool:
        """False if it is an input that was tried before."""
        way, old_way = self._way(variation), self._way(variation, of_old=True)
        start: Start = self._ask(self._old, "start", self._folder, old_way)
        if start.fingerprint in self._seen:
            return False
        self._seen.add(start.fingerprint)
        if variation.is_at_a_limit:
            self._check_is_data(variation)
        if not start.fits_signature:
            raise _Unfit("it does not fit the input_signature")
        reference = self._reference(old_way)
        self._check_reference(reference)
        try:
            new_start = self._ask(self._new, "start", self._folder, way)
            pairing = Pairing(start, new_start, Leeway.NEW_STATE in self._leeway)
            self._given = self._given or (start, pairing)
            if variation.is_at_a_limit:
                # The modes handle an overflow differently, even in code that nobody changed.
                self._hold(reference, way, pairing)
                return True
            for mode in self._modes:
                self._hold(reference, way.in_mode(mode), pairing)
            if self._gradients and not self._trains(reference, start):
                self._hold_gradients(replace(old_way, gradient=True), way, pairing)
        except Unpaired as why:
            raise _Unsettled(str(why)) from None
        return True

    def _check_is_data(self, variation: Variation) -> None:
        """A loop bound only shows itself when it is large, so the largest is always tried first."""
        task = f"{_PACKAGE}.integer_roles:is_data"
        for kind in ("largest", variation.kind):
            limit = Variation(kind, integer=variation.integer)
            if limit not in self._is_data:
                answer = self._old.ask(task, "trying other integers", self._base, limit)
                if isinstance(answer, Failure) and answer.kind == "ours":
                    raise _own_failure(answer)
                self._is_data[limit] = answer is True
            if not self._is_data[limit]:
                raise _Unfit("it acts as an index, a size or a loop bound")

    def _check_reference(self, run: Run) -> None:
        if failure := run.failure:
            if failure.kind == "ours":
                raise _own_failure(failure)
            if failure.refusal:
                raise _Unfit(f"the old function was stopped, because {failure.brief}")
            raise _Unfit(f"the old function fails eagerly ({failure.brief[:120].rstrip('.')})")
        given = self._old.run(Way(Mode.EAGER))
        known = set().union(*(_bad_labels(call.values) for call in given.calls))
        if Leeway.BAD_NUMBERS not in self._leeway and any(
            _bad_labels(call.values) - known for call in run.calls
        ):
            raise _Unfit("the old function gives a NaN or an infinity")

    def _trains(self, run: Run, start: Start) -> bool:
        """A step's own tape stands in for ours."""
        before = {value.digest for _, value in start.variables.values() if value}
        after = (v for k, v in run.calls[-1].values.items() if v and k.role is Role.VARIABLE)
        return run.own_tape and any(value.digest not in before for value in after)

    def _hold_gradients(self, old_way: Way, way: Way, pairing: Pairing) -> None:
        reference = self._reference(old_way)
        if reference.failure:
            if reference.failure.kind == "ours":
                raise _own_failure(reference.failure)
            self._notes.append(f"The old gradient fails eagerly ({reference.failure.brief[:120]}).")
            self._gradient_wanted = True
            return
        for mode in self._modes:
            self._hold(reference, replace(way, mode=mode, gradient=True), pairing)

    def _hold(self, reference: Run, way: Way, pairing: Pairing) -> None:
        run = self._new.run(way)
        if failure := run.failure:
            if failure.kind == "ours":
                raise _own_failure(failure)
            text = f"the new function fails {way.phrase} ({failure.brief.rstrip('.')})"
            if failure.kind in ("timeout", "memory", "refused"):
                raise _Unsettled(text)
            raise _Differs(text, min(failure.call, self._new.outline.calls - 1))
        pairs, unchecked = [], []
        for old, new in zip(reference.calls, run.calls, strict=False):
            pairs.append(pairing.aligned(old.values | old.gradients, new.values | new.gradients))
            unchecked.append(excuse(*pairs[-1], self._leeway))
            spoiled = Leeway.BAD_NUMBERS in self._leeway and any(
                label.role is Role.VARIABLE for label in _bad_labels(old.values)
            )
            if spoiled or Leeway.FIRST_CALL in self._leeway:
                break

        def shaken() -> list[list[Values]]:
            return [[c.values | c.gradients for c in each.calls] for each in self._new.shaken(way)]

        unshared = stray_draws(run, way) or stray_draws(reference, way)
        expected, actual = zip(*pairs, strict=True)
        found = compare(expected, actual, None if unshared else shaken)
        if isinstance(found, NotCompared):
            raise _Unsettled(found.reason)
        if isinstance(found, Different):
            if unshared or (run.shared_draws != reference.shared_draws and run.draws):
                raise _Unsettled("the two draw random numbers in ways that cannot be made the same")
            was, now = found.difference.sides()
            text = f"{found.label} {was} in the old, but {now} in the new {way.mode.phrase}"
            raise _Differs(text, found.call)
        self._notes += [f"Rounding alone swamps {label}." for label in found.unsettled[:1]]
        if any(k.role is Role.GRADIENT and v for each in actual for k, v in each.items()):
            self._gradient_wanted = True
            self._gradient_held |= not any(unchecked)
        if way.mode is self._modes[0] and any(unchecked):
            call = next(index for index, each in enumerate(unchecked) if each)
            chosen = {k: _sample(actual[call][k], v) for k, v in unchecked[call].items()}
            self._hold_against_slopes(way.in_mode(Mode.EAGER), call, chosen)
        if way.mode is not self._modes[0] and any(unchecked):
            self._hold_modes_together(way)

    def _hold_modes_together(self, way: Way) -> None:
        """Finite differences have vouched for the first mode alone."""
        found, _ = self._new.compare(way.in_mode(self._modes[0]), way, True, set())
        if isinstance(found, Different):
            was, now = found.difference.sides()
            first, second = self._modes[0].phrase, way.mode.phrase
            raise _Differs(
                f"{found.label} {was} in the new {first}, but {now} {second}", found.call
            )

    def _hold_against_slopes(self, way: Way, call: int, unchecked: dict[Label, list[int]]) -> None:
        for label, chosen in list(unchecked.items())[:_SLOPES]:
            for slope in self._ask(self._new, "slopes", way, call, label, chosen):
                if not slope.agrees:
                    raise _Differs(
                        f"{label} has {slope.claimed:.3g} in the new where finite differences "
                        f"give {slope.measured:.3g}",
                        call,
                    )
                self._gradient_held |= slope.is_sharp
        if Leeway.LOST_GRADIENTS not in self._leeway:
            self._notes.append(
                "Where the old gradient is not finite, finite differences stand in for it, at a "
                "sample of the entries that have a slope."
            )
