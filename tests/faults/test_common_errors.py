"""Common errors of Keras and of plain Python, raised live, get their own cause and no other."""

from pathlib import Path

import keras
import numpy as np
import pytest
import tensorflow as tf

from graphclinic import explain

INPUTS = np.ones((8, 4), "float32")
SETTINGS = {"scale": 2}


def ids(error):
    return [finding.id for finding in explain(error).findings]


def ids_of_error(call):
    with pytest.raises((ValueError, TypeError, AttributeError, tf.errors.OpError)) as raised:
        call()
    return ids(raised.value)


def compiled(loss="mse"):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(3)])
    model.compile("sgd", loss, jit_compile=False)
    return model


def multiply(rows):
    return tf.matmul(rows, tf.ones((3, 2)))


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (lambda: compiled().fit(INPUTS, INPUTS[:5]), "array-lengths-differ"),
        (lambda: compiled().fit(INPUTS, INPUTS, nb_epoch=2), "keras-2-name-removed"),
        (lambda: compiled().fit(INPUTS, INPUTS, workers=2), "keras-2-name-removed"),
        (lambda: compiled().fit_generator(INPUTS), "keras-2-name-removed"),
        (lambda: multiply(INPUTS), "matmul-shapes-differ"),
        (lambda: tf.function(multiply)(INPUTS), "matmul-shapes-differ"),
        (lambda: tf.function(multiply)(INPUTS[None]), "matmul-shapes-differ"),
    ],
)
def test_a_common_error_has_one_cause(call, fault):
    assert ids_of_error(call) == [fault]


def test_an_error_inside_a_loss_is_explained_by_the_real_error_where_that_is_known():
    model = compiled("categorical_crossentropy")
    assert ids_of_error(lambda: model.fit(INPUTS, INPUTS, verbose=0)) == ["targets-do-not-fit-loss"]

    with pytest.raises(ValueError, match="Dimensions must be equal") as raised:
        compiled("mse").fit(INPUTS, INPUTS, verbose=0)
    # Older releases of Keras 3 do not add this line to the error.
    is_wrapped = "Error when computing loss for output" in str(raised.value)
    assert ids(raised.value) == (["error-inside-loss"] if is_wrapped else [])


def test_the_label_error_of_keras_2():
    """The traceback was recorded with tf_keras 2.22."""
    path = Path(__file__).parent / "tracebacks" / "keras_2_labels.txt"
    traceback = path.read_text(encoding="utf-8")
    assert ids(traceback) == ["targets-do-not-fit-loss"]
    assert ids("Shapes (None, 1) and (None, 10) are incompatible") == ["targets-do-not-fit-loss"]


def test_none_is_called_a_static_dimension_only_where_the_line_reads_a_shape():
    def with_a_missing_key(rows):
        return rows * (SETTINGS.get("factor") * 2)

    def with_the_batch_size(rows):
        return rows * (rows.shape[0] * 2)

    def traced(function):
        return lambda: tf.function(function).get_concrete_function(tf.TensorSpec([None, 4]))

    assert ids_of_error(traced(with_a_missing_key)) == ["none-in-arithmetic"]
    assert ids_of_error(traced(with_the_batch_size))[0] == "static-shape-is-none"
