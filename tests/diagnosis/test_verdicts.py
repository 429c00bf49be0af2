"""Code on which a verdict is easily wrong. The expected answers are model-labelled."""

import runpy
from pathlib import Path

import keras
import pytest
import tensorflow as tf

from graphclinic import diagnose, diagnose_calls
from graphclinic.api.diagnose import diagnose_file

FOLDER = Path(__file__).parent / "verdicts"
# Each finding in order, with words of its line and of what was observed.
FINDINGS = {
    "wrong_and_small": [("masked-negative-index", "[-1]", "0.02 eagerly, but 0.012")],
    "wrong_and_random": [("masked-negative-index", "[-1]", "same random draws")],
    "late_nan": [("outside-domain", "tf.sqrt", "At call 7")],
    "loss_not_scaled": [("loss-not-scaled", "tape.gradient", "32768")],
    "nan_in_stock_step": [("log-of-zero", "tf.math.log", "Log")],
    "inference_only": [
        ("box-suppression-under-xla", "combined_non_max", "CombinedNonMaxSuppression"),
        ("gradient-not-registered", "combined_non_max", "gradient"),
    ],
    "three_blockers": [
        ("random-op-under-xla", "gamma", "RandomGamma"),
        ("crop-and-resize-under-xla", "crop_and_resize", "CropAndResize"),
        ("resize-method-under-xla", "bicubic", "ResizeBicubic"),
    ],
    "op_inside_loop": [("python-callback", "numpy_function", "PyFunc")],
    "builtin_layer": [("image-transform-under-xla", "RandomRotation", "`spin`", "turned XLA off")],
    "ctc_fix_blank": [("ctc-under-xla", "ctc_batch_cost", "CTCLoss")],
    "bf16_constant": [("mixed-precision-dtype", "rsqrt", "mixed_bfloat16", "right operand")],
    "scan_in_cond": [("loop-in-branch-gradient", "tf.cond", "gradient")],
    "stateless_gamma": [("random-op-under-xla", "stateless_gamma", "Gamma")],
}
ADVICE = {
    "capped_decoder": ["loop-cut-short"],
    "healthy_noise": ["seed-ignored"],
    "kept_attention": ["python-side-effect"],
    "annotated_helper": [],
    "graph_only_gradients": [],
    "deep_model": [],
    "under_strategy": [],
}
# Those in which copying the live objects is part of the difficulty.
ALSO_FROM_PYTHON = ["annotated_helper", "deep_model", "under_strategy", "builtin_layer"]
X = tf.constant([[1.0, -2.0], [0.5, 4.0]])


def from_python(path):
    names = runpy.run_path(str(path))
    calls = [names["make_args"](), *names.get("make_calls", list)()]
    # As if the file itself made the call.
    call = compile("diagnose_calls(fn, calls)", str(path), "eval")
    return eval(call, {"diagnose_calls": diagnose_calls, "fn": names["fn"], "calls": calls})


@pytest.mark.parametrize(
    ("name", "route"),
    [(name, diagnose_file) for name in [*FINDINGS, *ADVICE]]
    + [(name, from_python) for name in ALSO_FROM_PYTHON],
)
@pytest.mark.sweep
def test_verdict(name, route):
    path = FOLDER / f"{name}.py"
    report = route(path)
    expected = FINDINGS.get(name, [])
    assert [each.id for each in report.findings] == [each[0] for each in expected], report
    for finding, (_, culprit, *words) in zip(report.findings, expected, strict=True):
        assert culprit in path.read_text(encoding="utf-8").splitlines()[finding.line - 1]
        assert all(each in finding.observed for each in words), report
    if name in ADVICE:
        assert [each.id for each in report.advice] == ADVICE[name]
        assert set(report.outcomes.values()) <= {"ok", "n/a"} and report.outcomes["xla"] == "ok"


def test_a_slow_compilation_is_no_verdict():
    report = diagnose_file(FOLDER / "slow_compile.py", timeout=1)
    assert report.verdict == "incomplete" and report.outcomes["xla"] == "no verdict"
    first_line = str(report).splitlines()[0]
    assert first_line.startswith("Incomplete: ") and "--timeout" in first_line


@pytest.mark.parametrize("one_dnn", ["0", "1"])
def test_one_dnn_is_as_the_file_sets_it(one_dnn, tmp_path):
    source = (FOLDER / "channels_first.py").read_text(encoding="utf-8")
    path = tmp_path / "channels.py"
    path.write_text(f"import os\nos.environ['TF_ENABLE_ONEDNN_OPTS'] = '{one_dnn}'\n{source}")
    assert diagnose_file(path).outcomes["eager"] == {"0": "error", "1": "ok"}[one_dnn]


def test_gradients_can_be_left_out():
    report = diagnose(tf.round, X, gradients=False)
    assert report.ok and report.outcomes["xla_grad"] == "n/a"
    assert "gradients=False" in str(diagnose(lambda x: tf.round(x), X))


def test_a_comment_accepts_one_fault_on_one_line():
    def quantised(x, y):
        left = tf.round(x)  # graphclinic: accept rounding-cuts-gradient
        right = tf.floor(y)  # graphclinic: accept log-of-zero, no-such-fault
        return left + right

    report = diagnose(quantised, X, X + 0.3)
    (finding,), (accepted,) = report.findings, report.advice
    assert (finding.id, accepted.id) == ("rounding-cuts-gradient",) * 2
    assert finding.line == accepted.line + 1
    assert "no-such-fault, which is no fault's id" in " ".join(report.notes)
    assert report.to_dict()["advice"][0].keys() == report.to_dict()["findings"][0].keys()


def test_every_supplied_call_is_judged():
    def last_positive(x):
        return tf.concat([[0.0], tf.boolean_mask(x, x > 0)], 0)[-1]

    calls = [
        (tf.constant(values),) for values in ([1.0, 2, 3], [4.0, 5, 6], [3.0, 5, -1], [1.0, 1, 1])
    ]
    (finding,) = diagnose_calls(last_positive, calls).findings
    assert finding.id == "masked-negative-index" and finding.observed.startswith("At call 3")


def test_a_short_last_batch_is_only_advice():
    report = diagnose_calls(lambda x: x * 2, [(X,), (X + 1,), (X[:1],)])
    assert report.ok and [each.id for each in report.advice] == ["retrace-shape"]


def test_a_keras_draw_without_a_seed_is_compared():
    report = diagnose(lambda x: x * keras.random.uniform([3]), tf.ones([3]))
    assert set(report.outcomes.values()) == {"ok"}, str(report)


def test_a_draw_that_cannot_be_shared_is_not_compared():
    def noisy(x):
        return x + tf.raw_ops.RandomUniform(shape=[2], dtype=tf.float32)

    report = diagnose(noisy, X)
    assert report.ok and report.outcomes["graph"] == report.outcomes["xla"] == "not compared"
    assert "not compared" in str(report) and "random" in report.to_dict()["notes"][0]


def test_chaos_is_not_compared():
    def logistic(x):
        x = tf.tanh(x) * tf.exp(-x)  # XLA has its own approximations of these
        for _ in range(60):
            x = 3.9 * x - 3.9 * x * x
        return x

    x = tf.random.stateless_uniform([256], [1, 2], 0.1, 0.9)
    assert tf.reduce_max(abs(logistic(x) - tf.function(logistic, jit_compile=True)(x))) > 0.3
    report = diagnose(logistic, x, gradients=False)
    assert report.ok and report.outcomes["xla"] == "not compared"
    assert "rounding alone" in " ".join(report.notes)


def test_a_metric_and_labels_need_no_gradient():
    metric = keras.metrics.BinaryAccuracy()

    def scored(y_true, y_pred):
        metric.update_state(y_true, y_pred)
        return keras.losses.sparse_categorical_crossentropy(y_true[:, 0], y_pred), metric.result()

    assert diagnose(scored, tf.eye(2), tf.nn.softmax(X)).ok
    assert diagnose(keras.metrics.MeanSquaredError(), X, X * 2).ok


def test_the_prediction_is_blamed_before_the_labels():
    def rank_loss(y_true, y_pred):
        wanted = tf.cast(tf.argsort(y_true), tf.float32)
        found = tf.cast(tf.argsort(y_pred), tf.float32)
        return tf.reduce_mean(tf.square(wanted - found))

    (finding,) = diagnose(rank_loss, tf.round(X), X * 0.3).findings
    assert "`y_pred`" in finding.observed
    # Only whole numbers mark an argument as labels. Its name does not.
    assert len(diagnose(rank_loss, X, X * 0.3).findings) == 2


def test_a_value_computed_once_outside_the_tape():
    log_scale = tf.Variable(0.0)
    scale = tf.exp(log_scale)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(x * scale + 0.0)
        return tape.gradient(loss, log_scale)

    (finding,) = diagnose(step, X).findings
    assert finding.id == "source-not-used" and "`log_scale`" in finding.observed


@pytest.mark.parametrize("key", [[-5, 2], [2**40, 2]])
def test_a_key_that_xla_reads_otherwise_is_named(key):
    def dice(key):
        return tf.random.stateless_uniform([16], key, 0, 100, tf.int32)

    key = tf.constant(key)
    assert tf.reduce_any(dice(key) != tf.function(dice, jit_compile=True)(key))
    assert [each.id for each in diagnose(dice, key).findings] == ["stateless-floats-differ"]


@pytest.mark.parametrize(
    ("dtype", "mask"), [("float32", -1e9), ("bfloat16", -1e9), ("float16", -1e4)]
)
def test_a_mask_hides_no_wrong_value_beside_it(dtype, mask):
    def masked(x):
        last = tf.concat([[0.0], tf.boolean_mask(x, x > 0)], 0)[-1]
        return tf.cast(tf.tanh(x * 0.1) + last, dtype) + tf.constant([0, 0, 1], dtype) * mask

    report = diagnose(masked, tf.constant([3.1, 5.3, -1.2]), gradients=False)
    assert [each.id for each in report.findings] == ["masked-negative-index"]
