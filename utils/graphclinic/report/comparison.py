"""The answer of `compare`."""

import textwrap
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np

from graphclinic.repair.proof.trial import TrialResult
from graphclinic.report.blocks import WIDTH
from graphclinic.report.sentences import sentence, words


@dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. It is true only if its `verdict` is "equal".

    The other verdicts are "different" and "not compared", and `reason` says why. `tried` names the
    inputs on which the two were compared. `counter_example` holds the arguments, by name, on which
    they differ. `notes` say what was left out, and what test stood in.
    """

    verdict: Literal["equal", "different", "not compared"]
    reason: str
    tried: tuple[str, ...] = ()
    counter_example: dict[str, Any] = field(default_factory=dict)
    notes: tuple[str, ...] = ()

    def __bool__(self) -> bool:
        return self.verdict == "equal"

    def __repr__(self) -> str:
        with np.printoptions(threshold=24, precision=4):
            shown = [
                f"  {name} = " + str(value).replace("\n", "\n" + " " * (len(name) + 5))
                for name, value in self.counter_example.items()
            ]
        after = [*([f"Tried: {'; '.join(self.tried)}."] if self.tried else []), *self.notes]
        filled = [textwrap.fill(each, WIDTH) for each in [self.reason, *after]]
        return "\n".join([filled[0], *shown, *filled[1:]])


def comparison_of(trial: TrialResult) -> Comparison:
    tried, notes = tuple(map(str, trial.tried)), map(words, (*trial.notes, *trial.left_out))
    reason = sentence(trial.reason)
    return Comparison(trial.verdict, reason, tried, trial.counter_example, (*dict.fromkeys(notes),))
