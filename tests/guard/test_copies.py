"""Each tool that runs the user's code from Python leaves the user's files as they were."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf
from IPython.core.interactiveshell import InteractiveShell

from graphclinic import compare, diagnose, fix, stages
from graphclinic.errors import ClinicError
from tests.guard.write_table import snapshot

X = tf.constant([1.0, 2.0])


@pytest.fixture(autouse=True)
def unchanged(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("log.csv", "w.txt", "best.keras", "last.weights.h5"):
        Path(name).write_text("keep")
    before = snapshot(tmp_path)
    yield
    assert snapshot(tmp_path) == before


def writes(x):
    with open("log.csv", "a") as log:
        log.write("a step\n")
    tf.io.write_file("w.txt", tf.strings.as_string(x[0]))
    return x * 2


def compiled():
    model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    return model


def test_a_function_that_writes_is_still_examined():
    assert diagnose(writes, X).outcomes["graph"] == "ok"
    assert compare(writes, writes, X, xla=False)
    assert fix(writes, X, xla=False).ok
    assert "WriteFile" in str(stages(writes, X, show="graph"))


def test_a_write_that_cannot_be_redirected_is_named_even_if_it_is_caught():
    path = str(Path("log.csv").absolute())

    def careful(x):
        try:
            Path(path).write_text("new")
        except OSError:
            return x
        return x * 2

    report = diagnose(careful, X)
    assert report.verdict == "incomplete" and path in report.summary
    assert path in compare(careful, careful, X).reason
    with pytest.raises(ClinicError, match="log.csv"):
        stages(careful, X)


def test_fit_with_a_callback_that_saves():
    class SaveLast(keras.callbacks.Callback):
        def on_epoch_end(self, epoch, logs=None):
            keras.saving.save_weights(self.model, "last.weights.h5")

    data = tf.data.Dataset.from_tensors((np.ones((8, 3)), np.ones((8, 1)))).cache("train.cache")
    report = diagnose(compiled().fit, data, epochs=2, callbacks=[SaveLast()], verbose=0)
    assert report.ok and report.watched[0]["calls"] == 2, str(report)


def test_a_cell_with_steps_is_not_a_complete_run():
    shell = InteractiveShell.instance()
    try:
        shell.user_ns.update(model=compiled(), keras=keras, np=np)
        shell.run_cell("%load_ext graphclinic")
        report = shell.run_cell(
            "%%diagnose --steps 3\nsaver = keras.callbacks.ModelCheckpoint('best.keras')\n"
            "model.fit(np.ones((8, 3)), np.ones((8, 1)), epochs=9, verbose=0, callbacks=[saver])"
        ).result
        assert report.ok and report.watched[0]["calls"] == 3
    finally:
        shell.run_cell("%unload_ext graphclinic")
        InteractiveShell.clear_instance()
