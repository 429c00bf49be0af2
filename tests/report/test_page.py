"""The page of a real program: its curves hold the values that the tapes differentiated."""

import json
from pathlib import Path

import pytest
from bs4 import BeautifulSoup

from graphclinic.report.page import page, timeline_of
from tests.programs.conftest import script, watch  # noqa: F401 (fixtures)

ACCURACY_FIRST = """
model, optimizer, losses = small(), keras.optimizers.SGD(0.01), []
@tf.function
def train_step(x, y):
    with tf.GradientTape() as tape:
        error = model(x) - y
        loss = tf.reduce_mean(error**2)
    optimizer.apply(tape.gradient(loss, model.trainable_variables), model.trainable_variables)
    return tf.reduce_mean(tf.cast(abs(error) < 1, tf.float32)), loss
for _ in range(6):
    losses.append(float(train_step(x, y)[1]))
"""
EAGER = ACCURACY_FIRST.replace("@tf.function\n", "")
NOT_RETURNED = ACCURACY_FIRST.replace(", loss\n", ", loss + 1\n")
FIT = """
model, means = small(), []
model.compile("sgd", "mse", metrics=["mae"])
note = keras.callbacks.LambdaCallback(on_train_batch_end=lambda _, logs: means.append(logs["loss"]))
model.fit(x, y, epochs=2, batch_size=10, verbose=0, callbacks=[note])
# Keras logs the mean of the epoch so far.
sums = np.reshape(means, (2, 4)) * [1, 2, 3, 4]
losses = np.diff(sums, prepend=0).ravel().tolist()
"""
TWO_LOSSES = """
first, second = tf.Variable(3.0), tf.Variable(2.0)
@tf.function
def train_step():
    with tf.GradientTape(persistent=True) as tape:
        square, fourth_power = first**2, second**4
    first.assign_sub(0.25 * tape.gradient(square, first))
    second.assign_sub(tape.gradient(fourth_power, second) / 32)
    return {"fourth power": fourth_power, "square": square}
for _ in range(2):
    train_step()
"""
SAVE = "import json, pathlib\npathlib.Path('losses.json').write_text(json.dumps(losses))\n"


@pytest.mark.parametrize("program", [ACCURACY_FIRST, EAGER, FIT], ids=["graph", "eager", "fit"])
def test_the_curve_is_the_loss_of_each_step(program, watch):  # noqa: F811
    timeline = timeline_of(watch(program + SAVE)._analysis)

    (curve,), losses = timeline.curves, json.loads(Path("losses.json").read_bytes())
    assert [step for step, _ in curve.points] == list(range(1, len(losses) + 1))
    assert [loss for _, loss in curve.points] == pytest.approx(losses, rel=1e-4)
    assert timeline.steps == len(losses) and not timeline.not_drawn


def test_each_loss_has_a_curve_and_the_trace_has_a_bar(watch):  # noqa: F811
    timeline = timeline_of(watch(TWO_LOSSES)._analysis)

    assert [curve.points for curve in timeline.curves] == [[(1, 9), (2, 2.25)], [(1, 16), (2, 1)]]
    assert len({curve.label for curve in timeline.curves}) == 2
    assert [(bar.function, bar.kind, bar.step) for bar in timeline.bars] == [
        ("train_step", "trace", 0)
    ]


def test_another_number_is_never_drawn_as_the_loss(watch):  # noqa: F811
    timeline = timeline_of(watch(NOT_RETURNED)._analysis)

    assert not timeline.curves
    assert len(timeline.not_drawn) == 1


def test_a_fault_of_the_program_shows_its_line_a_fixed_example_and_its_lesson(watch):  # noqa: F811
    report = watch(EAGER.replace("small()", "small(keras.layers.Dropout(0.5))"))

    finding = BeautifulSoup(page(report, "train.py"), "html.parser").select_one(".finding")
    source, example = finding.select("figure")
    assert "model(x)" in source.mark.text
    assert "training=True" in example.pre.text
    assert "Lesson 10" in finding.text
