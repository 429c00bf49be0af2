"""What the catalogue's own examples leave out: unknown faults, train steps, rendering."""

import linecache

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphclinic import diagnose, diagnose_calls
from graphclinic.errors import ClinicError

X = tf.constant([[1.0, -2.0], [0.0, 4.0]])


def only(report):
    (finding,) = report.findings
    return finding.id, linecache.getline(finding.file, finding.line).strip()


def test_an_ordinary_bug_gets_no_guessed_cause():
    def look_up(x):
        return {"a": x}["b"]

    report = diagnose(look_up, X)
    assert report.verdict == "incomplete" and not report.findings
    (gap,) = report.incomplete
    lines = [line.strip() for line in gap.traceback.splitlines()]
    assert lines[0] == "Traceback (most recent call last):" and "in look_up" in lines[1]
    assert 'return {"a": x}["b"]' in lines and lines[-1] == "KeyError: 'b'"
    assert gap.traceback in str(report) and "Return early" not in str(report)


def test_an_unknown_difference_is_traced_to_its_first_line():
    def two_faced(x):
        doubled = x * 2
        shifted = doubled + (1.0 if tf.executing_eagerly() else 1.01)
        return tf.tanh(shifted / 10)

    report = diagnose(two_faced, X)
    assert report.outcomes["graph"] == "mismatch"
    assert only(report)[0] == "unknown"
    assert only(report)[1].startswith("shifted =")


def test_a_cut_inside_a_train_step_is_named_instead_of_the_optimizers_error():
    layer, optimizer = keras.layers.Dense(2), keras.optimizers.SGD()

    def step(x):
        with tf.GradientTape() as tape:
            guess = tf.round(layer(x))
            loss = tf.reduce_mean(guess**2)
        optimizer.apply(tape.gradient(loss, layer.trainable_weights), layer.trainable_weights)
        return loss

    assert only(diagnose(step, X)) == ("rounding-cuts-gradient", "guess = tf.round(layer(x))")


def test_a_nan_gradient_inside_a_train_step_is_one_finding():
    weight = tf.Variable([1.0, 1.0])

    def step(x):
        with tf.GradientTape() as tape:
            size = tf.sqrt(tf.square(x * weight))
            loss = tf.reduce_sum(size)
        weight.assign_sub(0.1 * tape.gradient(loss, weight))
        return loss

    assert only(diagnose(step, X)) == ("sqrt-at-zero", "size = tf.sqrt(tf.square(x * weight))")


def test_a_captured_variable_is_differentiated_and_named():
    levels = tf.Variable([0.4, 1.6])

    def quantised(x):
        return x * tf.floor(levels)

    report = diagnose(quantised, X)
    assert report.outcomes["xla_grad"] == "none"
    assert "`levels`" in report.findings[0].observed


def test_keyword_arguments_reach_the_function_whatever_their_names():
    assert diagnose(lambda x, fn, timeout: x * fn + timeout, X, fn=X, timeout=2.0).ok


def test_the_argument_that_retraces_is_blamed_and_a_flag_is_not():
    calls = [(X, rate, rate > 0.15) for rate in (0.1, 0.2, 0.3)]
    (finding,) = diagnose_calls(lambda x, rate, training: x * rate, calls).findings
    assert finding.id == "retrace-python-value"
    assert "`rate`" in finding.observed
    assert "training" not in finding.observed


def test_new_values_of_one_shape_are_no_finding():
    assert diagnose_calls(
        lambda x, n, axis=None: tf.gather(x, n, axis=axis),
        [(X + n, tf.constant(n)) for n in (0, 1)],
    ).ok


def test_a_tf_function_made_on_every_call_is_blamed_unless_its_caller_is_traced():
    def predict(x):
        double = tf.function(lambda y: y * 2.0)
        return double(x)

    assert only(diagnose_calls(predict, 3 * [(X,)])) == (
        "retrace-object",
        "double = tf.function(lambda y: y * 2.0)",
    )
    assert diagnose_calls(tf.function(predict), 3 * [(X,)]).ok


def test_a_python_loop_that_retraces_its_step_is_blamed_and_one_that_passes_tensors_is_not():
    step = tf.function(lambda x, rate: x * rate)

    def train(x, convert):
        for rate in (0.1, 0.2, 0.3):
            x = step(x, convert(rate))
        return x

    report = diagnose_calls(train, 2 * [(X, float)])
    assert only(report) == ("retrace-python-value", "x = step(x, convert(rate))")
    assert "`rate`" in report.findings[0].observed
    assert diagnose_calls(train, 2 * [(X, tf.constant)]).ok


def test_a_first_derivative_taken_after_the_outer_tape_has_stopped():
    def curvature(x):
        with tf.GradientTape() as outer, tf.GradientTape() as inner:
            outer.watch(x)
            inner.watch(x)
            y = x**3
        slope = inner.gradient(y, x)
        return outer.gradient(slope, x)

    assert only(diagnose(curvature, X)) == ("computed-outside-tape", "slope = inner.gradient(y, x)")


def test_a_caught_error_is_followed_into_the_graph_and_into_xla():
    def invert(m):
        try:
            return tf.linalg.inv(m)
        except tf.errors.InvalidArgumentError:
            return tf.linalg.pinv(m)

    report = diagnose(invert, tf.constant([[1.0, 2.0], [2.0, 4.0]]))
    assert [each.id for each in report.findings] == ["except-misses-graph-error", "check-dropped"]


@pytest.mark.parametrize("calls", [[], [X], None])
def test_calls_must_be_tuples_of_arguments(calls):
    with pytest.raises(ClinicError, match="argument tuples"):
        diagnose_calls(tf.square, calls)


def test_a_message_stays_text_in_html_and_in_a_terminal():
    def hostile(x):
        raise ValueError("<script>alert(1)</script>\x1b]0;title\x07")

    report = diagnose(hostile, X)
    assert "<script>" not in report._repr_html_()
    assert "&lt;script&gt;" in report._repr_html_()
    assert "\x1b" not in str(report)


def test_the_gradient_of_a_linear_function_is_really_compiled():
    report = diagnose(lambda x: tf.image.resize(x, [4, 4], "nearest"), X[None, :, :, None])
    assert (report.outcomes["xla"], report.outcomes["xla_grad"]) == ("ok", "error")


def test_a_frozen_draw_is_found_when_two_draws_happen_to_agree():
    def rarely(x):
        return -x if np.random.rand() < 1e-9 else x

    assert only(diagnose(rarely, X))[0] == "frozen-python-random"


def test_an_argument_that_xla_rejects_is_blamed_where_it_is_used():
    def parse(text):
        number = tf.strings.to_number(text)
        return number * 2

    assert only(diagnose(parse, tf.constant("1.5")))[1].startswith("number =")


def test_a_cause_that_only_a_message_suggests_is_called_likely():
    report = diagnose(lambda x: x @ tf.ones([3, 3]), X)

    (finding,) = report.to_dict()["findings"]
    assert finding["id"] != "unknown" and finding["measured"] is False
    assert "Likely cause:" in str(report) and "Likely cause" in report._repr_html_()


def test_a_cause_that_an_experiment_showed_is_not_called_likely():
    report = diagnose(lambda x: tf.math.log(abs(x)), X)

    assert [(each.id, each.measured) for each in report.findings] == [("log-of-zero", True)]
    assert "Cause:" in str(report) and "Likely" not in str(report) + report._repr_html_()
