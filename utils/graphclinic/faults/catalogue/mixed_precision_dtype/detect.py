import re

from graphclinic.faults.rules import Diagnostic, detector
from graphclinic.faults.symptoms.errors import MatchedError

_OPERAND = re.compile(
    r"input #(?P<number>\d)\(zero-based\) was expected to be a \w+ tensor but is a (?P<eager>\w+)"
    r"|Input '(?P<name>\w+)' of '\w+' Op has type (?P<graph>\w+)"
)


@detector(priority=0, measured=False)
def operand_in_a_16_bit_layer(error: MatchedError) -> Diagnostic | None:
    layer, operand = error.failure.layer, _OPERAND.search(error.failure.text)
    if not (layer and "16" in layer.policy):
        return None
    found = error.diagnostic.noting("policy", layer=layer.name, policy=layer.policy)
    if not operand:
        return found
    is_first = operand["number"] == "0" or operand["name"] in ("x", "a")
    is_wide = (operand["eager"] or operand["graph"]) in ("float", "float32")
    return found.noting("wide_operand", is_left=is_first == is_wide)
