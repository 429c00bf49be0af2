"""The stand-in for libtpu stays inside the tests, and never passes for the TPU compiler."""

import os
import re
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import graphclinic
from graphclinic import faults, tpu
from tests.tpu.stand_in import tpu_stand_in
from tools import record_tpu
from tools.recorded_programs import LESSON, ROOT


def spectrum(signal):
    return tf.abs(tf.signal.rfft(signal))


def spectrum_of_the_positive(signal):
    return tf.signal.fft(tf.cast(tf.boolean_mask(signal, signal > 0), tf.complex64))


def test_the_package_does_not_know_of_it():
    names = re.compile(
        rf"tpu_stand_in|{tpu_stand_in.FAULT_VARIABLE}|^\s*(from|import) tests\b", re.M
    )
    sources = list(Path(graphclinic.__file__).parent.rglob("*.py"))
    assert sources
    assert [path for path in sources if names.search(path.read_text(encoding="utf-8"))] == []


def test_it_is_not_in_the_wheel():
    wheel = pytest.importorskip("hatchling.builders.wheel")
    files = [Path(each.path) for each in wheel.WheelBuilder(str(ROOT)).recurse_included_files()]
    assert any(path.name == "compiler_process.py" for path in files)
    assert not any(path.is_relative_to(ROOT / "tests") for path in files)


def test_a_new_process_gets_it_only_from_the_tests_folder_on_its_path(tpu_stand_in_only):
    def is_available(environment):
        script = "from graphclinic import tpu; print(tpu.available())"
        done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
        return {b"True": True, b"False": False}[done.stdout.strip()]

    assert is_available(os.environ)
    without_the_folder = {**os.environ, "PYTHONPATH": "", tpu_stand_in.FAULT_VARIABLE: "raise"}
    assert not is_available(without_the_folder) or find_spec("libtpu")


def test_whatever_it_returns_names_it(tpu_stand_in_only):
    accepted = tpu.compile(spectrum, tf.TensorSpec([256]))
    report = graphclinic.diagnose(spectrum, np.zeros(8, "float32"), tpu="v5e", gradients=False)
    refused = tpu.compile(spectrum, tf.TensorSpec([256], tf.float64))
    aborted = tpu.compile(spectrum_of_the_positive, tf.TensorSpec([8]))
    assert accepted.ok and report.outcomes["tpu"] == "ok"
    for verdict in (accepted, refused, aborted):
        assert verdict.compiler == tpu_stand_in.NAME and not verdict.recorded
    for text in map(str, (accepted, refused, aborted, report, refused.error, aborted.error)):
        assert "stand-in" in text and "TPU compiler" not in text and "libtpu" not in text, text

    # Its refusals are the real compiler's words.
    assert refused.error.endswith(tpu.recorded_verdict(spectrum, np.zeros(256)).error)
    assert aborted.error.endswith(faults.faults()["tpu-fft-of-dynamic-length"].messages[0])


def test_nothing_can_be_recorded_from_it(tpu_stand_in_only, tmp_path, monkeypatch):
    lesson = tmp_path / "lesson.py"
    lesson.write_text(
        "import tensorflow as tf\nfrom graphclinic import tpu\n"
        "def double(x): return 2 * x\ntpu.compile_or_replay(double, tf.ones(2))\n",
        encoding="utf-8",
    )
    monkeypatch.setattr(record_tpu, "LESSON", lesson)
    monkeypatch.setattr(sys, "argv", ["record_tpu", str(tmp_path / "verdicts.json")])
    with pytest.raises(SystemExit, match="Only libtpu's verdicts are recorded.*stand-in"):
        record_tpu.main()
    assert not (tmp_path / "verdicts.json").exists()


@pytest.mark.journey
def test_lesson_8_reaches_its_end_with_a_compiler_that_answers_differently(tpu_stand_in_only):
    """The stand-in has no tiles, no estimate of the time, and other amounts of memory."""
    done = subprocess.run(
        [sys.executable, "-X", "utf8", LESSON], cwd=ROOT, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 0, done.stderr
    assert tpu_stand_in.NAME in done.stdout and "did not load" not in done.stdout
