"""A patch for a script must suit every caller of the changed function."""

import subprocess
import sys
from pathlib import Path

import pytest

from graphclinic.api.fix import fix_file
from graphclinic.faults.editing.edits import Edit
from graphclinic.repair.proof import trial
from tests.faults.rewriting import HEADER

pytestmark = pytest.mark.slow
CENTRE = """
def centre(x):
    mean = np.mean(x)
    return x - mean
@tf.function
def step(x):
    return tf.reduce_sum(centre(x) ** 2)
"""
STEP = "step(tf.constant([[1.0, 2.0], [4.0, 8.0]]))\n"
RATINGS = "print('ratings:', repr(centre(np.array([1, 2, 2, 5]))))\n"


@pytest.fixture
def repair_of(monkeypatch, tmp_path):
    monkeypatch.setattr(trial, "VARIATIONS", trial.VARIATIONS[:2])
    monkeypatch.chdir(tmp_path)

    def run(program):
        Path("train.py").write_text(HEADER + program)
        return fix_file(Path("train.py"))

    return run


@pytest.mark.journey
def test_a_numpy_caller_gets_what_it_got_before(repair_of):
    repair = repair_of(CENTRE + RATINGS + STEP)
    assert repair.ok, repair
    Path("train.py").write_bytes(*repair._outcome.contents.values())
    run = subprocess.run([sys.executable, "train.py"], capture_output=True, text=True, check=True)
    assert "ratings: array([-1.5, -0.5, -0.5,  2.5])" in run.stdout


@pytest.mark.parametrize(
    ("other_call", "new", "why"),
    [
        (RATINGS, "tf.reduce_mean(x)", "the result is float64 in the old"),
        ("centre(np.array([1.0, 2.5]))\n", "tf.reduce_mean(x)", "is then a tensor"),
        (
            "step(tf.constant([0.1, 0.7], tf.float64))\n",
            "tf.cast(tf.reduce_mean(tf.cast(x, tf.float32)), x.dtype)",
            "casts float64 to float32",
        ),
    ],
    ids=["numbers", "type", "step with another dtype"],
)
@pytest.mark.sweep
def test_a_caller_that_the_fault_had_kept_from_running_counts(
    repair_of, only_rewrite, other_call, new, why
):
    def wrong(site):
        yield Edit("Wrong.", {site.calls("numpy.mean")[0]: new})

    only_rewrite("symbolic-tensor-to-numpy", wrong)
    program = CENTRE + STEP + other_call
    found = repair_of(program).to_dict()
    line = (HEADER + program).count("\n")
    assert not found["patch"], found
    assert f"the call at train.py, line {line}" in found["remaining"][0]["why"]
    assert why in found["remaining"][0]["why"]
