"""From observations to findings, with no TensorFlow and no worker."""

import subprocess
import sys

import numpy as np
import pytest

from graphclinic.analyze import bad_numbers, lost_gradients, repeats
from graphclinic.analyze.results import finished
from graphclinic.engine.observations import (
    Derivative,
    GraphOp,
    Op,
    Repeat,
    Tensor,
    Trace,
)
from graphclinic.engine.values import Label, Role
from graphclinic.errortext import Place
from graphclinic.faults.rules import Context, Diagnostic, first_cause
from graphclinic.faults.symptoms.differences import XlaDiffers

RESULT = Label(Role.RESULT, "the result")


def tensor(*values, dtype="float32"):
    return Tensor(dtype, (len(values),), np.array(values, float))


def line(number):
    return Place("model.py", number)


@pytest.mark.parametrize(
    ("statements", "module"),
    [
        ("import graphclinic.api.diagnose, graphclinic.api.fix", "tensorflow"),
        ("from graphclinic.faults.rules import detectors; detectors()", "tensorflow"),
        ("from graphclinic.faults.rules import detectors; detectors()", "libcst"),
        ("import graphclinic; graphclinic.explain('KeyError: 1')", "numpy"),
        ("import graphclinic.record.launch", "numpy"),
    ],
)
def test_heavy_modules_stay_unloaded(statements, module):
    program = f"import sys; {statements}; sys.exit({module!r} in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program]).returncode == 0


def test_a_nan_is_followed_through_a_variable():
    handle = tensor(dtype="resource")
    logs, product, stored = tensor(-np.inf), tensor(np.nan), tensor(np.nan)
    ops = [
        Op("Log", [tensor(0)], [logs], line(3)),
        Op("Mul", [tensor(0), logs], [product], line(4)),
        Op("AssignAddVariableOp", [handle, product], [], line(5)),
        Op("ReadVariableOp", [handle], [stored], line(6)),
    ]
    found = bad_numbers.bad_value(RESULT, True, Trace(ops, tensors={RESULT: stored}), Context())
    assert (found.fault, found.place) == ("log-of-zero", line(3))


def test_a_nan_is_followed_through_a_python_float():
    ops = [Op("Log", [tensor(-1)], [tensor(np.nan)], line(3))]
    found = bad_numbers.bad_value(
        RESULT, True, Trace(ops, tensors={RESULT: tensor(np.nan)}), Context()
    )
    assert (found.fault, found.place) == ("log-of-zero", line(3))


@pytest.mark.parametrize("in_metric", [False, True])
def test_a_cut_is_named_unless_a_metric_makes_it(in_metric):
    source, rounded = tensor(0.4), tensor(0)
    asked = Derivative(Label(Role.GRADIENT, "the gradient"), source, [rounded], None, name="x")
    op = Op("Round", [source], [rounded], line(2), in_metric=in_metric)
    found = lost_gradients.missing_gradient(asked, Trace([op], derivatives=[asked]), Context())
    assert found is None if in_metric else found.fault == "rounding-cuts-gradient"


def test_a_suspect_is_blamed_only_where_the_runs_part():
    factor, other = GraphOp("Qr", "qr", line(2), "qr"), GraphOp("Tanh", "tanh", line(3), "tanh")

    def cause(departure):
        differs = XlaDiffers(Diagnostic(None, ()), lambda: departure, [factor, other])
        return first_cause(differs, Context())

    assert (cause(factor).fault, cause(factor).measured) == ("factor-signs-differ", True)
    assert (cause(other).fault, cause(other).measured) == ("unknown", False)


@pytest.mark.parametrize(("at", "calls", "is_advice"), [([1, 2], 9, True), ([1, 2, 3], 4, False)])
def test_retracing_is_a_finding_only_while_it_goes_on(at, calls, is_advice):
    ((found, _),) = repeats.grouped([Repeat("trace", "shape", "x", call) for call in at], calls)
    assert (found.fault, found.is_advice) == ("retrace-shape", is_advice)


def test_an_unknown_symptom_adds_nothing_to_a_cause_on_its_line():
    found = [Diagnostic(line(2), (), fault="division-by-zero"), Diagnostic(line(2), ())]
    assert [each.fault for each in finished(found, Context())[0]] == ["division-by-zero"]
