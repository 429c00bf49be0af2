"""Listening to TensorFlow changes no result, and a listener's own error is never the user's."""

import numpy as np
import pytest
import tensorflow as tf

from graphclinic.tfcompat import hooks

READS = [
    "np.array(x)",
    "np.asarray(x, 'float64')",
    "np.sqrt(x)",
    "np.exp(x[0, 0])",
    "np.mean(x)",
    "np.sum(x, axis=0)",
    "np.concatenate([x, np.ones((1, 2))])",
    "np.linalg.norm(x)",
    "np.where(x > 2, x, 0)",
    "np.maximum(x, 2)",
]


@pytest.mark.parametrize("code", READS)
def test_numpy_gives_the_same_result_while_its_reads_are_noted(code):
    names, read = {"np": np, "x": tf.constant([[1.0, 2.0], [3.0, 4.0]])}, []
    expected = eval(code, names)
    with hooks.on_numpy_read(read.append):
        actual = eval(code, names)

    assert read
    assert type(actual) is type(expected)
    np.testing.assert_array_equal(actual, expected, strict=True)


def fails_before(proceed, *args, **kwargs):
    raise KeyError("ours")


def fails_after(proceed, *args, **kwargs):
    proceed(*args, **kwargs)
    raise KeyError("ours")


def gradient(target=tf.square):
    weight = tf.Variable(3.0)
    with tf.GradientTape() as tape:
        loss = target(weight)
    return tape.gradient(loss, weight)


@pytest.mark.parametrize("listener", [fails_before, fails_after])
def test_a_program_goes_on_after_an_error_in_a_listener(listener):
    noted = []
    with hooks.forgiving(noted.append), hooks.listening({"tape.gradient": listener}):
        assert gradient() == 6
    assert [error.args for error in noted] == [("ours",)]


@pytest.mark.parametrize("listener", [fails_before, fails_after])
def test_an_experiment_cannot_catch_an_error_in_a_listener(listener):
    assert not issubclass(hooks.OwnCodeRaised, Exception)
    with pytest.raises(hooks.OwnCodeRaised), hooks.listening({"tape.gradient": listener}):
        gradient()


def test_the_error_of_the_users_call_passes_through_a_listener():
    noted, passing = [], {"tape.gradient": lambda proceed, *args: proceed(*args)}
    with hooks.forgiving(noted.append), hooks.listening(passing), pytest.raises(TypeError):
        gradient(lambda weight: None)
    assert not noted
