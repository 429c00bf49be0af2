"""Operands, branches and loop variables whose dtypes differ."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import libcst as cst

from graphclinic.faults.editing.edits import Edit, Tolerance
from graphclinic.faults.editing.promotion import COMPARING_OPS
from graphclinic.faults.editing.site import Site, holds, is_number, within

_GIVE_INTEGERS = ("tf.shape", "tf.size", "tf.range", "tf.argmax", "tf.argmin", "len")
_MOST_PAIRS = 3
ONE_DTYPE = "Give both operands one dtype."


class _Pair(NamedTuple):
    """Two operands that an op needs in one dtype."""

    left: cst.BaseExpression
    right: cst.BaseExpression
    is_compared: bool = False


def _pairs(site: Site) -> list[_Pair]:
    pairs = [_Pair(each.left, each.right) for each in site.here(cst.BinaryOperation)]
    pairs += [_Pair(c.left, c.comparisons[0].comparator, True) for c in site.here(cst.Comparison)]
    for call in site.here(cst.Call):
        name = site.called(call)
        values = [each.value for each in call.args if not (each.keyword or each.star)]
        if name.startswith("tf.") and name != "tf.cast" and values[1:]:
            pairs.append(_Pair(values[-2], values[-1], name.removeprefix("tf.") in COMPARING_OPS))
    return pairs + [_Pair(each.target, each.value) for each in site.here(cst.AugAssign)]


def castable(site: Site, pair: _Pair) -> list[cst.BaseExpression]:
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


def operands_to_cast(site: Site) -> list[tuple[cst.BaseExpression, _Pair]]:
    """The operands that may need a cast, the likeliest first."""
    found = [(operand, pair) for pair in _pairs(site) for operand in castable(site, pair)]
    return sorted(found, key=lambda each: _unlikeliness(site, each[0]))[: 2 * _MOST_PAIRS]


def cast_code(site: Site, operand: cst.BaseExpression, dtype: str) -> str:
    return f"{site.tf}.cast({site.code(operand)}, {site.tf}.{dtype})"


def _whole_numbers(site: Site, value: cst.BaseExpression) -> list[cst.BaseExpression]:
    if isinstance(value, cst.Tuple):
        return [found for each in value.elements for found in _whole_numbers(site, each.value)]
    if isinstance(value, cst.Call) and site.called(value) == "tf.constant" and len(value.args) == 1:
        return _whole_numbers(site, value.args[0].value)
    return [value] if is_number(value, cst.Integer) and site.code(value)[-1:].isdigit() else []


def as_floats(site: Site, values: list[cst.BaseExpression], summary: str) -> Iterator[Edit]:
    numbers = [found for value in values for found in _whole_numbers(site, value)]
    numbers = [each for each in numbers if re.fullmatch(r"-?\d+", site.code(each))]
    for chosen in [*([each] for each in numbers[:4]), *([numbers] if numbers[1:] else [])]:
        if "float64" in site.error:
            form = f"{site.tf}.constant({{}}, {site.tf}.float64)"
            chosen = [each for each in chosen if not isinstance(site.parent(each), cst.Arg)]
        else:
            form = "{}.0"
        floats = {each: form.format(site.code(each)) for each in chosen}
        yield Edit(summary, floats, tolerance=Tolerance.WHOLE_NUMBERS)
