"""Operands, branches and loop variables whose dtypes differ."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.proof.promotion import COMPARING_OPS, FLOATS, INTEGERS, common_dtype
from graphclinic.repair.rewrites.site import Site, holds, is_number, is_path, within
from graphclinic.repair.rewrites.table import Edit, rewrites

# TensorFlow's kernels use C's names, and a Python float appears in a message as its value.
_OTHER_NAMES = {
    "float64": r"|double",
    "float32": r"|float|\d+\.\d+(e[-+]?\d+)?",
    "float16": "|half",
}
_ANY_DTYPE = ("tf.cast", "tf.shape", "tf.size", "tf.range", "tf.constant")
_GIVE_INTEGERS = ("tf.shape", "tf.size", "tf.range", "tf.argmax", "tf.argmin", "len")
_MOST_PAIRS = 3
_ONE_DTYPE = "Give both operands one dtype."


class _Pair(NamedTuple):
    """Two operands that an op needs in one dtype."""

    left: cst.BaseExpression
    right: cst.BaseExpression
    is_compared: bool = False


def _named_dtypes(site: Site) -> list[str]:
    """The dtypes in the error message."""
    return [
        name
        for name in (*FLOATS, *INTEGERS, "bool")
        if re.search(rf"\b({name}{_OTHER_NAMES.get(name, '')})\b", site.observed)
    ]


def _pairs(site: Site) -> list[_Pair]:
    pairs = [_Pair(each.left, each.right) for each in site.here(cst.BinaryOperation)]
    pairs += [_Pair(c.left, c.comparisons[0].comparator, True) for c in site.here(cst.Comparison)]
    for call in site.here(cst.Call):
        name = site.called(call)
        values = [each.value for each in call.args if not (each.keyword or each.star)]
        if name.startswith("tf.") and name != "tf.cast" and values[1:]:
            pairs.append(_Pair(values[-2], values[-1], name.removeprefix("tf.") in COMPARING_OPS))
    return pairs + [_Pair(each.target, each.value) for each in site.here(cst.AugAssign)]


def _castable(site: Site, pair: _Pair) -> list[cst.BaseExpression]:
    literal = cst.List | cst.Tuple | cst.BaseString | cst.Lambda
    parent = site.parent(pair.left)
    is_assigned = isinstance(parent, cst.AugAssign) and parent.target is pair.left
    sides = [pair.right] if is_assigned else [pair.right, pair.left]
    return [each for each in sides if not (is_number(each) or isinstance(each, literal))]


def _unlikeliness(site: Site, operand: cst.BaseExpression) -> tuple[bool, bool, int]:
    """Casting the smallest part keeps the rest of the arithmetic as it is."""
    calls = map(site.called, within(operand, cst.Call))
    is_whole = holds(operand, cst.Comparison) or any(each in _GIVE_INTEGERS for each in calls)
    return site.called(operand) == "tf.cast", not is_whole, len(site.code(operand))


def _operands(site: Site) -> list[tuple[cst.BaseExpression, _Pair]]:
    """The operands that may need a cast, the likeliest first."""
    found = [(operand, pair) for pair in _pairs(site) for operand in _castable(site, pair)]
    return sorted(found, key=lambda each: _unlikeliness(site, each[0]))[: 2 * _MOST_PAIRS]


def _cast(site: Site, operand: cst.BaseExpression, dtype: str) -> str:
    return f"{site.tf}.cast({site.code(operand)}, {site.tf}.{dtype})"


@rewrites("dtype-mismatch", "mixed-precision-dtype")
def cast_to_common_dtype(site: Site) -> Iterator[Edit]:
    """The target is never `other.dtype`, which narrows whenever `other` is the narrower one."""
    named, operands = _named_dtypes(site), _operands(site)
    if len(named) < 2:  # The message does not tell, so take the usual case.
        named = [*named, "float32"]
    for pair in dict.fromkeys(pair for _, pair in operands):
        common, sides = common_dtype(named, pair.is_compared), _castable(site, pair)
        if common not in named and len(sides) == 2:
            yield Edit(_ONE_DTYPE, {side: _cast(site, side, common) for side in sides})
    for operand, pair in operands:
        yield Edit(
            _ONE_DTYPE, {operand: _cast(site, operand, common_dtype(named, pair.is_compared))}
        )
    # TensorFlow converts a NumPy or Python value to the dtype of the tensor beside it. Once
    # another rewrite has made that value a tensor, only the same conversion keeps the results.
    floats = [each for each in named if each in FLOATS]
    narrower = (floats or named)[-1]
    if narrower not in ("bool", common_dtype(named)):
        for operand, _ in operands:
            cast = {operand: _cast(site, operand, narrower)}
            yield Edit(_ONE_DTYPE, cast, leeway=Leeway.NARROWER_TYPE)


@rewrites("dtype-not-supported")
def cast_booleans(site: Site) -> Iterator[Edit]:
    """Every dtype holds a boolean, so it can take the dtype of the other operand."""
    for operand, pair in _operands(site) if "of bool" in site.observed else ():
        other = pair.left if operand is pair.right else pair.right
        dtype = f"{site.code(other)}.dtype" if is_path(other) else f"{site.tf}.float32"
        yield Edit(_ONE_DTYPE, {operand: f"{site.tf}.cast({site.code(operand)}, {dtype})"})


@rewrites("dtype-not-supported")
def cast_argument_to_float(site: Site) -> Iterator[Edit]:
    for call in reversed(site.here(cst.Call)):
        name = site.called(call)
        if name.startswith("tf.") and name not in _ANY_DTYPE and call.args:
            first = call.args[0].value
            if site.called(first) != "tf.cast":
                yield Edit("Give the op floats.", {first: _cast(site, first, "float32")})


def _whole_numbers(site: Site, value: cst.BaseExpression) -> list[cst.BaseExpression]:
    if isinstance(value, cst.Tuple):
        return [found for each in value.elements for found in _whole_numbers(site, each.value)]
    if isinstance(value, cst.Call) and site.called(value) == "tf.constant" and len(value.args) == 1:
        return _whole_numbers(site, value.args[0].value)
    return [value] if is_number(value, cst.Integer) and site.code(value)[-1:].isdigit() else []


def _as_floats(site: Site, values: list[cst.BaseExpression], summary: str) -> Iterator[Edit]:
    numbers = [found for value in values for found in _whole_numbers(site, value)]
    numbers = [each for each in numbers if re.fullmatch(r"-?\d+", site.code(each))]
    for chosen in [*([each] for each in numbers[:4]), *([numbers] if numbers[1:] else [])]:
        if "float64" in site.observed:
            form = f"{site.tf}.constant({{}}, {site.tf}.float64)"
            chosen = [each for each in chosen if not isinstance(site.parent(each), cst.Arg)]
        else:
            form = "{}.0"
        floats = {each: form.format(site.code(each)) for each in chosen}
        yield Edit(summary, floats, leeway=Leeway.WHOLE_NUMBERS)


@rewrites("branch-dtypes-differ")
def float_in_both_branches(site: Site) -> Iterator[Edit]:
    values = [each.body for each in site.here(cst.Lambda)]
    values += [side for each in site.here(cst.IfExp) for side in (each.body, each.orelse)]
    if branching := site.around(site.statement, cst.If):
        assigned = {site.target(each) for each in within(branching, cst.Assign)} - {""}
        values += [each.value for each in site.nearby(cst.Assign) if site.target(each) in assigned]
        values += [each.value for each in site.nearby(cst.Return) if each.value]
    return _as_floats(site, values, "Give both branches a float.")


@rewrites("integer-accumulator", "loop-variable-changes-dtype")
def float_loop_start(site: Site) -> Iterator[Edit]:
    if not (loop := site.around(site.statement, (cst.For, cst.While))):
        return iter(())
    scope = loop if site.statement is loop else site.statement
    changed = {site.code(each.target) for each in within(scope, cst.AugAssign)}
    changed |= {site.code(each.target) for each in within(scope, cst.AssignTarget)}
    starts = [
        each.value
        for each in site.nearby(cst.Assign)
        if site.line(each) < site.line(loop) and changed & set(re.split(r"\W+", site.target(each)))
    ]
    return _as_floats(site, starts, "Start the loop's variable as a float.")
