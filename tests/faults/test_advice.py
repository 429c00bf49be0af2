"""Each fixed example does the job of the broken one, as that does it eagerly."""

import ast
import inspect
import runpy
from contextlib import contextmanager
from functools import partial

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphclinic.faults import faults
from tests.faults.cases import CASES

EXAMPLES = {fault.id: fault for fault in faults().values() if fault.broken}
# Their own arguments are too large to run here.
SMALLER = {"tpu-out-of-memory": lambda: (tf.random.stateless_normal([256, 64], [0, 0]) / 4,)}
ONLY_DESCRIBED = {"endless-loop", "out-of-memory"}


@contextmanager
def all_eager():
    """Also the functions that an example decorates itself."""
    tf.config.run_functions_eagerly(True)
    try:
        yield
    finally:
        tf.config.run_functions_eagerly(False)


@pytest.fixture
def load(tmp_path):
    def load(fault, side):
        path = tmp_path / f"{side}.py"
        path.write_text(getattr(fault, side), encoding="utf-8")
        module = runpy.run_path(str(path))
        return module | ({"make_args": SMALLER[fault.id]} if fault.id in SMALLER else {})

    return load


def leaves_of(result):
    """An object of an example's own class counts as its attributes."""
    is_own = type(result).__module__ == "<run_path>" and not isinstance(result, tuple)
    return tf.nest.flatten(vars(result) if is_own else result)


def arrays(result):
    leaves = leaves_of(result)
    dense = (tf.convert_to_tensor(x) if isinstance(x, tf.IndexedSlices) else x for x in leaves)
    return [None if leaf is None else np.asarray(leaf).astype(np.float64) for leaf in dense]


def same(actual, expected, tolerance=1e-5):
    actual, expected = arrays(actual), arrays(expected)
    return len(actual) == len(expected) and all(
        a is not None
        and e is not None
        and a.shape == e.shape
        and np.allclose(a, e, rtol=0, atol=tolerance * np.abs(e).max(initial=0))
        for a, e in zip(actual, expected, strict=True)
    )


def job(module, wrap=lambda fn: fn):
    """Two rounds of results, with what they left in variables and in a history."""
    step, results = wrap(module["fn"]), []
    calls = module["make_calls"]() if "make_calls" in module else [module["make_args"]()]
    for _ in range(2):
        if "run" in module:
            results.append(arrays(module["run"](step)))
        else:
            results.append([arrays(step(*args)) for args in calls])
    state = [
        x for x in tf.nest.flatten(calls) if isinstance(x, tf.Variable) and x.dtype.is_floating
    ]
    return results, state, module.get("history", [])


def eager_job(module):
    try:
        with all_eager():
            return job(module)
    except Exception:
        return None


def definition(code, name):
    found = [node for node in ast.parse(code).body if getattr(node, "name", "") == name]
    return ast.dump(found[0]) if found else None


def shares_arguments(fault):
    return all(
        definition(fault.broken, name) == definition(fault.fixed, name)
        for name in ("make_args", "make_calls", "run")
    )


def is_float(value):
    return isinstance(value, tf.Tensor) and value.dtype.is_floating


def value_at(module, args):
    with all_eager():
        return module["fn"](*args)


def gradient_at(module, args):
    sources = list(filter(is_float, args))
    with tf.GradientTape() as tape:
        tape.watch(sources)
        total = tf.zeros([])
        for leaf in filter(is_float, leaves_of(value_at(module, args))):
            flat = tf.reshape(tf.cast(leaf, tf.float32), [-1])
            # Uneven weights, since a plain sum hides a permutation.
            total += tf.reduce_sum(flat * tf.cos(tf.range(len(flat), dtype=tf.float32)))
    return tape.gradient(total, sources, unconnected_gradients="zero")


@pytest.mark.parametrize("name", [name for name in EXAMPLES if not EXAMPLES[name].differs])
def test_fixed_example_does_the_same_job(name, load, capfd):
    fault = EXAMPLES[name]
    expected = eager_job(load(fault, "broken"))
    printed = "loss " in capfd.readouterr().err
    fixed = load(fault, "fixed")
    with all_eager():
        actual = job(fixed)
    if expected is None:  # it raises eagerly, so all that can be held is the task
        assert definition(fault.broken, "make_args") == definition(fault.fixed, "make_args")
        assert all(each is not None and np.isfinite(each).all() for each in arrays(actual))
        return
    assert same(actual, expected), (actual, expected)
    assert ("loss " in capfd.readouterr().err) == printed
    if "run" in fixed:  # diagnose sees only fn
        assert same(job(load(fault, "fixed"), tf.function(jit_compile=True)), expected)
    if not shares_arguments(fault):
        return
    # Other numbers too, so that a fix cannot fit its own arguments alone.
    # The gradient is left out where it is the fault.
    has_gradient = fault.family != "gradients" and name != "variable-deleted"
    for observe in [value_at] + [gradient_at] * has_gradient:
        broken, fixed = load(fault, "broken"), load(fault, "fixed")
        expected, actual = (
            observe(module, [x * 1.3 + 0.1 if is_float(x) else x for x in module["make_args"]()])
            for module in (broken, fixed)
        )
        assert same(actual, expected, 1e-4), (actual, expected)


@pytest.mark.parametrize("name", EXAMPLES)
def test_fixed_example_uses_every_argument(name):
    (fn,) = (n for n in ast.parse(EXAMPLES[name].fixed).body if getattr(n, "name", "") == "fn")
    used = {node.id for node in ast.walk(fn) if isinstance(node, ast.Name)}
    assert {argument.arg for argument in fn.args.args} <= used


def result(module):
    return module["fn"](*module["make_args"]())


def assert_gives(case, broken, fixed):
    """A result worked out on paper, and arguments on which the broken code is right."""
    assert case.keys() & {"returns", "agrees_on"}, (
        "an entry with `differs` needs `returns` or `agrees_on` under [example] in its cases.toml"
    )
    if "returns" in case:
        expected = tf.constant(eval(case["returns"], {"np": np}), tf.float64)
        assert same(result(fixed), expected, case.get("tolerance", 1e-5))
    if "agrees_on" in case:
        args = list(map(tf.constant, eval(case["agrees_on"], {"np": np})))
        assert same(fixed["fn"](*args), broken["fn"](*args), 1e-3)


def draws_alike(arguments=None):
    """The same mean and spread over many calls, in each element."""

    def check(broken, fixed):
        keras.utils.set_random_seed(0)
        calls = [arguments(n) if arguments else broken["make_args"]() for n in range(400)]
        expected, actual = (
            np.stack([module["fn"](*args) for args in calls]) for module in (broken, fixed)
        )
        spread = expected.std(axis=0)
        assert (np.abs(actual.mean(axis=0) - expected.mean(axis=0)) < 0.3 * spread).all()
        np.testing.assert_allclose(actual.std(axis=0), spread, rtol=0.2)

    return check


def statistics_move(broken, fixed):
    # The batch is normalized to a mean of 0 and a variance of 1, so the loss is 1 + 1.
    assert same(result(fixed), 2.0, 1e-3)
    assert same(fixed["norm"].moving_mean.value, tf.constant([8, 14]) / 3 * 0.01)


def loop_finishes(broken, fixed):
    assert same(result(fixed), (100 / 2**7, False))
    assert same(fixed["fn"](tf.constant(5.0))[0], broken["fn"](tf.constant(5.0)))
    assert fixed["fn"](tf.constant(1e12))[1]


def takes_a_whole_step(broken, fixed):
    assert same(result(fixed), result(broken))
    assert same(fixed["weight"].value, tf.constant([0.95, 1.6]))


def pairs_only(broken, fixed):
    assert same(fixed["fn"](tf.constant([1.0, 2.0]), tf.constant([[1.0], [4.0]])), 2.0)


def padded_spectrum(broken, fixed):
    signal, length = fixed["make_args"]()
    assert same(result(fixed), np.abs(np.fft.fft(signal[:length], n=8)))


def keys(n):
    return tf.constant([1.0, -2.0, 3.0]), tf.constant([n, 4])


# For the examples whose right result is more than one value.
CHECKS = {
    "batch-norm-frozen": statistics_move,
    "frozen-python-random": draws_alike(),
    "loop-cut-short": loop_finishes,
    "loss-not-scaled": takes_a_whole_step,
    "out-of-memory": pairs_only,
    "same-seed-twice": draws_alike(),
    "seed-ignored": draws_alike(),
    "stateless-floats-differ": draws_alike(keys),
    "tensor-as-seed": draws_alike(lambda n: (tf.constant(n),)),
    "tpu-fft-of-dynamic-length": padded_spectrum,
}


@pytest.mark.parametrize("name", [name for name in EXAMPLES if EXAMPLES[name].differs])
def test_an_entry_that_says_it_differs_is_right_in_its_own_way(name, load):
    fault = EXAMPLES[name]
    assert shares_arguments(fault)
    if name not in ONLY_DESCRIBED:
        assert not same(job(load(fault, "fixed")), job(load(fault, "broken")))
    check = CHECKS.get(name) or partial(assert_gives, CASES[name].get("example", {}))
    check(load(fault, "broken"), load(fault, "fixed"))


# Advice for a case that the entry's own example does not show, followed to the letter.


def test_a_random_choice_of_functions_stays_random():
    quoted = "tf.switch_case(tf.random.uniform([], 0, len(branches), tf.int32), branches)"
    assert quoted in faults()["frozen-python-random"].fix

    @tf.function(jit_compile=True)
    def augment(x):
        branches = [lambda: x + 1, lambda: x * 3]
        return tf.switch_case(tf.random.uniform([], 0, len(branches), tf.int32), branches)

    assert quoted in inspect.getsource(augment.python_function)
    assert {float(augment(tf.constant(2.0))) for _ in range(60)} == {3.0, 6.0}


def test_the_advised_loops_work_in_a_keras_call():
    assert "tf.range" not in faults()["iterating-symbolic-tensor"].fix
    assert "tf.range" not in faults()["tensor-as-python-number"].fix

    class Totals(keras.layers.Layer):
        def call(self, x):
            def add(i, total):
                return i + 1, total + tf.gather(x, i, axis=1)

            return (
                sum(x[:, i] for i in range(x.shape[1])),
                tf.map_fn(tf.reduce_sum, x),
                tf.while_loop(lambda i, _: i < tf.shape(x)[1], add, (0, x[:, 0] * 0))[1],
            )

    x = tf.constant([[1.0, 2.0], [3.0, 5.0]])
    assert same(tf.function(Totals(), jit_compile=True)(x), [tf.constant([3.0, 8.0])] * 3)


def compiled_gradient(fn, x):
    @tf.function(jit_compile=True)
    def gradient(x):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = fn(x)
        return tape.gradient(y, x)

    return gradient(x)


def test_a_loop_moved_out_of_its_branch_has_a_gradient():
    def moved(x):
        waves = tf.map_fn(tf.sin, x)
        return tf.cond(x[0] > 0, lambda: waves, lambda: x)

    x = tf.constant([1.0, 2.0])
    assert same(compiled_gradient(moved, x), tf.cos(x))


def test_pooling_by_patches_has_a_gradient():
    assert "tf.image.extract_patches" in faults()["pooling-op-under-xla"].fix

    def pooled(images):
        patches = tf.image.extract_patches(images, [1, 2, 2, 1], [1, 2, 2, 1], [1] * 4, "VALID")
        return tf.reduce_max(patches, axis=-1)

    images = tf.reshape(tf.range(4.0), [1, 2, 2, 1])
    assert same(compiled_gradient(pooled, images), images == 3)
