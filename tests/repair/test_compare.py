"""`compare` on pairs whose answer is known."""

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphclinic import compare
from graphclinic.errors import ClinicError
from graphclinic.repair.proof import trial

ROWS = tf.constant([[1.0, 2.0], [3.0, 5.0], [4.0, 7.0]])


@pytest.fixture
def few_inputs(monkeypatch):
    monkeypatch.setattr(trial, "VARIATIONS", trial.VARIATIONS[:2])


def test_a_right_rewrite_is_equal_and_says_what_was_tried():
    def old(x):
        return tf.stack([tf.reduce_sum(row * row) for row in x])

    found = compare(old, lambda rows: tf.einsum("ij,ij->i", rows, rows), ROWS)
    assert found and found.verdict == "equal" and not found.counter_example
    assert {"zeros", "ties", "a batch of 1", "a larger batch"} < set(found.tried)
    assert f"Equal on the {len(found.tried)} inputs tried" in str(found)
    assert "gradients" in found.reason and "under XLA" in found.reason


WRONG = {
    "on negative values": (tf.abs, lambda x: x * 1.0, "the result"),
    "in dtype": (lambda x: x * 1.0, lambda x: tf.cast(x, tf.float64), "float64"),
    "in shape": (lambda x: x[:, 0], lambda x: x[:, :1], "has shape"),
    "in structure": (lambda x: (x, x), lambda x: (x,), "exists"),
    "in a gradient, under another name": (
        lambda x: x * x,
        lambda y: y * tf.stop_gradient(y),
        "the gradient for `y`",
    ),
    "at another batch size": (
        lambda x: tf.reduce_mean(x, 0),
        lambda x: tf.reduce_sum(x, 0) / 3,
        "a batch of 1",
    ),
    "on ties": (
        lambda x: tf.cast(x[:, 0] > x[:, 1], tf.int32),
        lambda x: tf.cast(x[:, 0] >= x[:, 1], tf.int32),
        "the result",
    ),
    "as a graph": (lambda x: x * 1.0, lambda x: x.numpy(), "fails as a graph"),
}


@pytest.mark.parametrize("how", WRONG)
def test_a_wrong_rewrite_is_different(how):
    old, new, words = WRONG[how]
    found = compare(old, new, ROWS, xla=False)
    assert not found and found.verdict == "different" and words in found.reason


def test_the_counter_example_is_small_and_real():
    found = compare(lambda x: tf.nn.relu(x), lambda x: tf.abs(x), tf.ones([50, 2]), xla=False)
    assert len(found.counter_example["x"]) <= 2 and (found.counter_example["x"] < 0).any()


def test_xla_counts_unless_it_is_turned_off(few_inputs):
    def last_small(x):
        return tf.boolean_mask(x, x < 35.0)[-1]

    values = tf.constant([10.0, 20.0, 30.0, 40.0, 50.0])
    assert "under XLA" in compare(last_small, last_small, values).reason
    assert compare(last_small, last_small, values, xla=False, gradients=False)


def test_a_variable_that_only_one_changes_is_a_difference():
    calls = tf.Variable(0)

    def counting(x):
        calls.assign_add(1)
        return x * 2.0

    for pair in [(counting, lambda x: x * 2.0), (lambda x: x * 2.0, counting)]:
        assert "the variable `calls`" in compare(*pair, ROWS, xla=False).reason
    assert calls == 0


def test_train_steps_on_twin_weights(few_inputs):
    def step_of(rate):
        weights = tf.Variable([1.0, -1.0])

        def step(x):
            with tf.GradientTape() as tape:
                loss = tf.reduce_mean((x * weights) ** 2)
            weights.assign_sub(rate * tape.gradient(loss, weights))

        return step

    assert compare(step_of(0.01), step_of(0.01), ROWS, xla=False)
    assert "`weights`" in compare(step_of(0.01), step_of(0.02), ROWS, xla=False).reason


def test_layers_with_other_weights_are_not_compared():
    first, second = keras.layers.Dense(2), keras.layers.Dense(2)
    first(ROWS), second(ROWS)
    found = compare(first, second, ROWS)
    assert found.verdict == "not compared" and "different values" in found.reason


def test_draws_are_shared(few_inputs):
    def old(x):
        return x + 2.0 * tf.random.normal(tf.shape(x))

    def with_spread(spread):
        return lambda x: x + tf.random.normal(tf.shape(x), stddev=spread)

    assert compare(old, with_spread(2.0), ROWS, xla=False, gradients=False)
    assert compare(old, with_spread(3.0), ROWS, xla=False).verdict == "different"


def test_finite_differences_stand_in_for_a_gradient_that_is_nan(few_inputs):
    def squared(x):
        return tf.reduce_sum((x[:, None] - x[None]) ** 2, -1)

    def right(x):
        return tf.sqrt(tf.where(squared(x) == 0, tf.stop_gradient(squared(x)), squared(x)))

    def wrong(x):
        return 0.5 * right(x) + tf.stop_gradient(0.5 * right(x))

    found = compare(lambda x: tf.sqrt(squared(x)), right, ROWS, xla=False)
    assert found and "finite differences" in str(found)
    found = compare(lambda x: tf.sqrt(squared(x)), wrong, ROWS, xla=False)
    assert found.verdict == "different" and "finite differences" in found.reason


def test_inputs_that_the_old_function_refuses_are_left_out():
    def old(x):
        return tf.math.log(tf.reshape(x, [6]))

    found = compare(old, old, np.array(ROWS), xla=False, gradients=False)
    assert found and not {"zeros", "a batch of 1"} & set(found.tried)
    assert "Left out: zeros" in str(found)


def test_an_old_function_that_raises_is_no_reference():
    found = compare(lambda x: x + tf.constant(1), lambda x: x + 1, ROWS)
    assert not found and found.verdict == "not compared" and "fails eagerly" in found.reason


def test_nothing_is_written(tmp_path):
    file = tmp_path / "log.txt"
    found = compare(lambda x: file.write_text("x") * x, lambda x: x, ROWS)
    assert str(file) in found.reason and not file.exists()


def test_bad_input():
    with pytest.raises(ClinicError, match="needs the function itself"):
        compare(tf.abs, ROWS)
    with pytest.raises(ClinicError, match="do not fit"):
        compare(lambda x: x, lambda x, y: x, ROWS)
    with pytest.raises(ClinicError, match="xla must be"):
        compare(lambda x: x, lambda x: x, ROWS, xla="no")
