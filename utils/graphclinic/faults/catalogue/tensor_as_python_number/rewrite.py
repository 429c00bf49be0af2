from collections.abc import Iterator

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.site import Site, is_number

_MATH = {name: name for name in ("sqrt", "exp", "sin", "cos", "tan", "tanh", "acos", "asin")}
_MATH["log"] = "math.log"


def number_as_tensor(site: Site) -> Iterator[Edit]:
    tf = site.tf
    for call in reversed(site.here(cst.Call)):
        name, given = site.called(call), list(site.arguments(call, "x").values())
        if not given or is_number(given[0]):
            continue
        value = site.code(given[0])
        # The check refuses float32 for a float64 value, which then gets the second form.
        floats = [f"{tf}.cast({value}, {tf}.{dtype})" for dtype in ("float32", "float64")]
        forms = floats if name == "float" else []
        if name == "int":  # It drops the fraction on purpose.
            for dtype in ("int64", "int32"):
                whole = {call: f"{tf}.cast({value}, {tf}.{dtype})"}
                yield Edit("Keep the number a tensor.", whole, tolerance=Tolerance.NARROWER_TYPE)
        if name.startswith("math.") and (op := _MATH.get(name.removeprefix("math."))):
            forms = [f"{tf}.{op}({value})", f"{tf}.{op}({floats[0]})"]
        for form in forms:
            yield Edit("Keep the number a tensor.", {call: form})
        for form in forms if name == "float" else forms[:1]:
            summary = "Keep the number a tensor. No gradient passes here, as none passed before."
            yield Edit(summary, {call: f"{tf}.stop_gradient({form})"})


REWRITES = [number_as_tensor]
