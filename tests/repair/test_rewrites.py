"""Each rewrite as a function from source to source, with a quick run in this process."""

from contextlib import nullcontext

import numpy as np
import pytest
import tensorflow as tf

from graphclinic.engine.draws import SharedDraws
from graphclinic.repair.proof.leeway import Leeway
from graphclinic.repair.proof.lenient_source import lenient
from graphclinic.repair.proof.python_draws import taken_from_tensorflow
from graphclinic.repair.rewrites.editing import applied
from graphclinic.repair.rewrites.table import Choice, Edit, proposals
from graphclinic.tfcompat import hooks
from tests.repair.cases import FAULTS, HEADER, arguments_of, loaded, site_in

pytestmark = pytest.mark.usefixtures("forget_loaded_programs")


def rewritten(source, fault):
    site = site_in(source, fault)
    made = ((applied(site, each), each) for each in proposals(site) if isinstance(each, Edit))
    return [(module.code, edit.leeway) for module, edit in made if module]


def results(source, fault, folder, as_graph):
    """Of two calls."""
    module = loaded(source, folder)
    how = FAULTS[fault]
    args, fn = arguments_of(how), module.fn
    if as_graph:
        fn = tf.function(fn, autograph=how.get("autograph", True), jit_compile=how.get("xla"))
    draws = "random" in fault
    found = []
    with (
        hooks.listening(SharedDraws().listeners() if draws else {}),
        taken_from_tensorflow() if draws and not as_graph else nullcontext(),
    ):
        for _ in range(2):
            values = tf.nest.flatten(fn(*(dict(a) if isinstance(a, dict) else a for a in args)))
            found.append([np.array(each) for each in values])
    return found


def agree(expected, actual, leeway):
    for old, new in zip(expected[: 1 if Leeway.FIRST_CALL in leeway else 2], actual, strict=False):
        for was, now in zip(old, new, strict=True):
            fine = np.isfinite(was)
            if was.shape != now.shape or not np.isfinite(now).all():
                return False
            if not np.allclose(was[fine], now[fine], rtol=1e-4, atol=1e-6):
                return False
    return True


def gradient_is_finite(source, fault):
    names = {}
    exec(source, names)
    (x,) = arguments_of(FAULTS[fault])
    with tf.GradientTape() as tape:
        tape.watch(x)
        result = names["fn"](x)
    gradient = tape.gradient(result, x)
    return gradient is not None and np.isfinite(gradient).all()


@pytest.mark.parametrize(
    ("fault", "number"),
    [(fault, n) for fault, how in FAULTS.items() for n in range(max(3, len(how["repairs"])))],
)
@pytest.mark.sweep
def test_repairs(fault, number, tmp_path):
    source = HEADER + FAULTS[fault]["repairs"][number]
    try:
        expected = results(source, fault, tmp_path, as_graph=False)
    except Exception:
        expected = results(lenient(source, range(99)), fault, tmp_path, as_graph=False)

    def flaw(code, leeway):
        try:
            if not agree(expected, results(code, fault, tmp_path, as_graph=True), leeway):
                return "other numbers"
        except Exception as error:
            return f"{error!r:.300}"
        mends_gradient = leeway & (Leeway.BAD_NUMBERS | Leeway.LOST_GRADIENTS)
        return "a bad gradient" if mends_gradient and not gradient_is_finite(code, fault) else ""

    failures = []
    for code, leeway in rewritten(source, fault):
        if not (found := flaw(code, leeway)):
            assert flaw(source, leeway), "The program needed no repair."
            return
        failures.append(code + found)
    pytest.fail("\n".join(["No rewrite keeps the numbers:", *failures]))


@pytest.mark.parametrize("fault", FAULTS)
def test_declines(fault):
    assert rewritten(HEADER + FAULTS[fault]["declines"], fault) == []


@pytest.mark.parametrize(
    ("fault", "line", "words"),
    [
        ("unbounded-loop-gradient", "tf.while_loop(goes_on, body, [x])", "maximum_iterations=N"),
        ("rounding-cuts-gradient", "tf.round(x * 4)", "stop_gradient(tf.round(x * 4) - (x * 4))"),
        ("log-of-zero", "tf.math.log(p)", "tf.maximum(p, 1e-7)"),
        ("division-by-zero", "a / b", "divide_no_nan"),
        ("segment-op-under-xla", "tf.math.segment_max(x, ids)", "unsorted_segment_max"),
    ],
)
def test_intent_is_asked_for(fault, line, words):
    (choice,) = proposals(site_in(f"{HEADER}y = {line}  #!\n", fault))
    assert isinstance(choice, Choice) and words in " ".join(choice.options)


def test_an_alias_is_used_and_a_missing_import_is_added():
    body = "def fn(x):\n\treturn numpy.sin(x)  #!\n"
    fault = "numpy-cuts-gradient"
    [(code, _)] = rewritten(f"import numpy, tensorflow as flow\n{body}", fault)
    assert code.endswith("\treturn flow.sin(x)  #!\n")
    [(code, _)] = rewritten(f'"""Waves."""\nimport numpy\ntf = 3\n{body}', fault)
    assert code.startswith('"""Waves."""\nimport numpy\nimport tensorflow as tf_2\ntf = 3\n')


def test_an_edit_that_would_lose_a_comment_is_dropped():
    source = "def fn(x):\n    return (  #!\n        x if x > 0  # as it is\n        else -x)\n"
    assert rewritten(HEADER + source, "branch-in-keras-call") == []


def test_the_comments_of_replaced_lines_are_kept():
    source = "def fn(x):\n    if x > 0:  #!\n        return x  # a\n    # b\n    return -x  # c\n"
    [(code, _)] = rewritten(HEADER + source, "branch-in-keras-call")
    cond = "return tf.cond(x > 0, lambda: x, lambda: -x)"
    assert code.endswith(f"    #!\n    # a\n    {cond}\n    # b\n    # c\n")


def test_a_variable_that_looks_like_a_weight_is_not_made_a_constant():
    source = "def fn(x):\n    w = tf.Variable(tf.random.normal([2]))  #!\n    return x * w\n"
    (choice,) = proposals(site_in(HEADER + source, "variable-created-in-function"))
    assert isinstance(choice, Choice)


def test_a_result_that_another_caller_takes_for_an_array_stays_one():
    source = HEADER + "def peak(x):\n    return tf.reduce_max(x).numpy()  #!\n"
    assert rewritten(source, "numpy-method-in-graph")
    assert not rewritten(source + "print(peak(1.0).item())\n", "numpy-method-in-graph")
