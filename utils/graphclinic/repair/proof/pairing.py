"""Which of one function's variables and gradients stand for which of another's.

The engine passes over a label that only one run has, so here none is left without a partner.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from graphclinic.engine.comparison import scale
from graphclinic.engine.values import Label, Role, Value, Values
from graphclinic.messages import Explained

_SCRATCH = re.compile(r"variable \d+")  # made during the call, and out of reach after it


@dataclass(frozen=True)
class Start:
    """A subject before its first call."""

    arguments: list[str]  # the name of each leaf
    digest: str  # of the arguments
    variables: dict[str, tuple[str, Value | None]]  # by name: its key, and its value
    fits_signature: bool
    integers: list[str]  # The names of the arguments and variables with integers or booleans.

    @property
    def fingerprint(self) -> str:
        """It is equal for two starts with the same arguments and the same variables."""
        return repr([self.digest, *(_content(value) for _, value in self.variables.values())])

    def value(self, name: str) -> Value | None:
        return self.variables[name][1]


class Unpaired(Explained):
    """Something has no partner."""


def _content(value: Value | None) -> object:
    return value and (value.shape, value.digest)


class Pairing:
    def __init__(self, old: Start, new: Start, may_add_state: bool) -> None:
        if old.digest != new.digest:
            raise Unpaired("arguments_vary")
        self._old, self._new, self._may_add_state = old, new, may_add_state
        self._names: dict[str, str] = {}
        self._pair_by(lambda start, name: (start.variables[name][0], _content(start.value(name))))
        self._pair_by(lambda start, name: (name, _content(start.value(name))))
        self._pair_by(lambda start, name: _content(start.value(name)))
        for name in old.variables.keys() & new.variables.keys() - self._names.keys():
            raise Unpaired("variables_start_apart", name=name)
        self._names = dict(zip(old.arguments, new.arguments, strict=False)) | self._names

    def new_name(self, old_name: str) -> str:
        """What the new function calls an argument or a variable of the old one."""
        return self._names.get(old_name, old_name)

    @property
    def added_variables(self) -> frozenset[str]:
        """The variables of the new function that have no partner in the old one."""
        return frozenset(self._new.variables.keys() - self._names.values())

    def _pair_by(self, key: Callable[[Start, str], Any]) -> None:
        free = [name for name in self._new.variables if name not in self._names.values()]
        for name in (each for each in self._old.variables if each not in self._names):
            wanted = key(self._old, name)
            if partner := next((each for each in free if key(self._new, each) == wanted), None):
                self._names[name] = partner
                free.remove(partner)

    def _renamed(self, old: Values, new: Values) -> Values:
        def own_tapes(values: Values) -> list[Label]:
            return [each for each in values if each.role is Role.GRADIENT and not each.name]

        # Their labels hold line numbers. If the tapes differ, what comes of them is compared.
        before, after = own_tapes(old), own_tapes(new)
        labels = dict(zip(before, after, strict=True)) if len(before) == len(after) else {}
        for label in (each for each in old if each not in before):
            labels[label] = Label.of(label.role, self.new_name(label.name)) if label.name else label
        return {labels[label]: value for label, value in old.items() if label in labels}

    def aligned(self, old: Values, new: Values) -> tuple[Values, Values]:
        """Both under the new function's labels."""
        expected, actual = self._renamed(old, new), dict(new)
        for label in [*expected, *(each for each in actual if each not in expected)]:
            name, is_added = label.name, label not in expected
            if label.role is Role.RESULT:
                continue
            if is_added or label not in actual:
                start, lacking = (self._new, expected) if is_added else (self._old, actual)
                if not name or _SCRATCH.fullmatch(name) or (is_added and self._may_add_state):
                    continue
                if label.role is Role.VARIABLE and name not in start.variables:
                    raise Unpaired("only_one_makes", label=label)
                # A function that does not know a variable leaves it as it was.
                lacking[label] = start.value(name) if label.role is Role.VARIABLE else None
            sides = [side for side in (expected[label], actual[label]) if side]
            is_zero = len(sides) == 1 and sides[0].is_finite and not scale(sides[0])
            if label.role is Role.GRADIENT and is_zero:  # None and zeros are the same slope
                del expected[label], actual[label]
        return expected, actual
