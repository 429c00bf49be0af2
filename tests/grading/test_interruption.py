"""The grader is ended for real, while a student's code is stuck in a kernel or in a check."""

import json
import os
import signal
import subprocess
import sys
import time

import psutil
import pytest

from graphclinic.exercises.sheets import find_sheet
from graphclinic.processes.trees import is_alive

pytestmark = pytest.mark.slow
NORM = find_sheet(9).tasks[2]
# The file tells the test that the code has begun. It is a temporary one, since a student's code can
# write nowhere else. The power never gives Python's other threads a turn.
STUCK = "__import__('tempfile').mkstemp('.stuck'); 10 ** 10 ** (9 + len(''))"
# On a busy machine, removing a folder takes long enough for another thread to write into it.
SLOW_REMOVAL = """\
import os, sys, time
if "graphclinic.grading.marker" in sys.orig_argv:
    remove = os.rmdir
    os.rmdir = lambda *args, **kwargs: time.sleep(0.03) or remove(*args, **kwargs)
"""


def is_stuck(scratch):
    return any(name.endswith(".stuck") for *_, names in os.walk(scratch) for name in names)


def wait_until(condition):
    deadline = time.monotonic() + 240
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.1)


@pytest.mark.skipif(sys.platform == "win32", reason="sends POSIX signals")
@pytest.mark.parametrize(
    "name, place",
    [("SIGKILL", "check"), ("SIGKILL", "cell"), ("SIGINT", "cell"), ("SIGHUP", "cell")],
)
@pytest.mark.sweep
def test_marks_are_kept_and_no_process_is_left(name, place, tmp_path, monkeypatch):
    scratch, table = tmp_path / "scratch", tmp_path / "marks.csv"
    code = {"bob": f"def batch_norm(*a):\n    {STUCK}" if place == "check" else STUCK}
    if name == "SIGKILL":  # the end that allows no tidying shows that marks are written early
        code["ada"] = f"import tensorflow as tf\n{NORM.solution}"
    for student, source in code.items():
        cells = [{"source": source}, {"source": f"check('{NORM.id}', batch_norm)"}]
        (tmp_path / "class" / student).mkdir(parents=True)
        (tmp_path / "class" / student / "lab.ipynb").write_text(json.dumps({"cells": cells}))
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    (tmp_path / "site").mkdir()
    (tmp_path / "site" / "sitecustomize.py").write_text(SLOW_REMOVAL)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path / "site"), prepend=os.pathsep)
    command = [sys.executable, "-m", "graphclinic", "grade", tmp_path / "class", "--csv", table]
    command += ["--only", "9.3", "--jobs", "1", "--timeout", "600"]
    number = getattr(signal, name)

    def heed_it():  # a test run in the background inherits "ignore"
        if name != "SIGKILL":
            signal.signal(number, signal.SIG_DFL)

    grader, started = psutil.Popen(command, preexec_fn=heed_it), []
    try:
        wait_until(lambda: is_stuck(scratch) or grader.poll() is not None)
        started = grader.children(recursive=True)
        assert len(started) >= 2
        grader.send_signal(number)
        wait_until(lambda: grader.poll() is not None and not any(map(is_alive, started)))
    finally:
        for process in filter(is_alive, [grader, *started]):
            process.kill()
    assert not list(scratch.glob("graphclinic-*"))
    if "ada" in code:
        statuses = [line.split(",")[-1] for line in table.read_text().splitlines()]
        assert statuses == ["status", "right", "not graded"]
        (tmp_path / "class" / "bob" / "lab.ipynb").unlink()
        again = subprocess.run(command, capture_output=True, text=True, check=True)
        assert "Notebooks to run: 0" in again.stdout and ",1,1,right" in table.read_text()
