"""Functions rewritten from public reports. The causes in expected.json are model-labelled."""

import json
import runpy
from operator import itemgetter
from pathlib import Path

import pytest
import tensorflow as tf

from graphclinic.api.diagnose import diagnose_file

FOLDER = Path(__file__).parent / "functions"
OUTCOMES = {
    entry["name"]: entry["outcomes"]
    for entry in json.loads((FOLDER / "expected.json").read_text(encoding="utf-8"))
}
# That was recorded without the value, which let XLA drop the op that it cannot compile.
OUTCOMES["shift_image"]["xla_grad"] = "error"

FAULTS = {
    "adam_step": ("optimizer-created-in-function", "keras.optimizers.Adam"),
    "bump_in_branch": ("variable-rebound", "level = level.assign"),
    "checked_odds": ("assert-dropped", "assert_less"),
    "chunked_total": ("varying-slice-in-loop", "x[start"),
    "class_weighted_sum": ("variable-created-in-function", "tf.Variable"),
    "confident_average": ("static-shape-is-none", "kept.shape[0]"),
    "decode_steps": ("growing-tensor-array", "dynamic_size=True"),
    "embedding_sgd_step": ("indexed-slices-arithmetic", "0.1 * grad"),
    "extend_sequence": ("loop-variable-changes-shape", "tf.range(3)"),
    "extend_with_invariant": ("loop-shape-varies-under-xla", "tf.range(3)"),
    "farthest_classmate": ("int64-slice-index", "peers[tf.argmax"),
    "halve_until_small": ("break-in-python-loop", "range(5)"),
    "keyed_noise": ("stateless-floats-differ", "stateless_uniform"),
    "limiter_layer": ("branch-in-keras-call", "if tf.reduce_max"),
    "logged_loss": ("print-under-xla", "tf.print"),
    "lookup_tokens": ("index-clamped", "tf.gather"),
    "numpy_softplus": ("python-callback", "tf.numpy_function"),
    "overlap_loss": ("integer-cuts-gradient", "tf.argmax"),
    "pairwise_distances": ("sqrt-at-zero", "tf.sqrt"),
    "patch_first_row": ("assign-cuts-gradient", ".assign(row)"),
    "rescale_rows": ("padded-slice-reshaped", "tf.reshape(merged"),
    "scale_by_peak": ("numpy-method-in-graph", ".numpy()"),
    "seeded_dropout": ("seed-ignored", "seed=11"),
    "sentence_means": ("ragged-under-xla", "RaggedTensor"),
    "shift_image": ("image-transform-under-xla", "affine_transform"),
    "shrink_to_unit": ("unbounded-loop-gradient", "tf.while_loop"),
    "store_squares": ("tensor-array-write-discarded", "store.write"),
    "warmup_scale": ("frozen-python-state", "+= 1"),
}


@pytest.mark.parametrize("name", sorted(OUTCOMES))
@pytest.mark.sweep
def test_outcomes_cause_and_line(name):
    path = FOLDER / f"{name}.py"
    report = diagnose_file(path)
    expected = dict(OUTCOMES[name])
    if name == "chunked_total":  # TensorFlow 2.20 gets the value wrong too
        fn, make_args = itemgetter("fn", "make_args")(runpy.run_path(str(path)))
        compiled = tf.function(fn, jit_compile=True)(*make_args())
        expected["xla"] = "ok" if compiled == fn(*make_args()) else "mismatch"
    assert report.outcomes == expected
    if name not in FAULTS:
        assert report.ok, report
        return
    fault, culprit = FAULTS[name]
    (finding,) = report.findings
    assert (finding.id, finding.file) == (fault, str(path))
    assert culprit in path.read_text(encoding="utf-8").splitlines()[finding.line - 1]
