"""`diagnose`, `--steps` and `fix` as real commands: what they leave behind, and what they don't."""

import json
import os
import signal
import subprocess
import sys
import textwrap
import time
from pathlib import Path

import nbformat
import psutil
import pytest

from graphclinic.guard import landlock
from tests.guard.write_table import snapshot

SECRET = "not-for-the-disk-" + "7f3a9"
MODEL = """\
import json, multiprocessing, os, pathlib, subprocess, sys, time
import keras, numpy as np, tensorflow as tf
x = np.random.rand(64, 3).astype("float32")
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
"""
POSIX = pytest.mark.skipif(os.name != "posix", reason="sends Unix signals")


class Project:
    """A folder with a finished run's files, and a temporary folder that must end empty."""

    def __init__(self, base):
        self.folder, self.temporary = base / "my project", base / "tmp"
        self.temporary.mkdir()
        (self.folder / "checkpoints").mkdir(parents=True)
        for name in ("best.keras", "results.csv", "checkpoints/old.keras"):
            (self.folder / name).write_text("a week of training")

    def start(self, source, *arguments, name="train.py", guard="landlock"):
        (self.folder / name).write_text(source, encoding="utf-8")
        self.before = snapshot(self.folder)
        variables = {"TMPDIR": str(self.temporary), "TOKEN": SECRET, landlock.GUARD_VARIABLE: guard}
        return subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                "graphclinic",
                arguments[0],
                name,
                "--json",
                *arguments[1:],
            ],
            cwd=self.folder,
            env=os.environ | variables,
            stdout=subprocess.PIPE,
            start_new_session=True,
            # A test run that was started in the background inherits an ignored SIGINT.
            preexec_fn=(lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))
            if os.name == "posix"
            else None,
        )

    def finish(self, process):
        report = json.loads(process.communicate()[0])
        assert not list(self.temporary.iterdir())
        places = (each.info["cwd"] or "" for each in psutil.process_iter(["cwd"]))
        assert not [place for place in places if place.startswith(str(self.folder.parent))]
        return process.returncode, report

    def run(self, *arguments, **options):
        answer = self.finish(self.start(*arguments, **options))
        assert snapshot(self.folder) == self.before
        return answer


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


@pytest.mark.sample
@pytest.mark.parametrize("guard", ["landlock", "python"])
def test_steps_leaves_no_file_lockfile_or_process(project, guard):
    (project.folder / "settings.py").write_text(
        "import pathlib\nHERE = pathlib.Path(__file__).resolve().parent\n"
    )
    trainer = """
        import settings
        (settings.HERE / "settings.json").write_text("{}")
        os.makedirs(sys.argv[1].partition("=")[2])
        if hasattr(os, "fork"):
            multiprocessing.get_context("fork").Process(target=time.sleep, args=(600,)).start()
        data = tf.data.Dataset.from_tensor_slices((x, x.sum(1))).batch(32)
        with open("results.csv", "w") as results:
            saver = keras.callbacks.ModelCheckpoint("best.keras")
            model.fit(data, epochs=2, verbose=0, callbacks=[saver])
            keras.models.load_model("best.keras")
            model.fit(data.repeat(9).cache("train.cache"), verbose=0)
    """
    arguments = ["diagnose", "--steps", "6", "--", f"--out={project.folder / 'run'}"]
    status, report = project.run(MODEL + textwrap.dedent(trainer), *arguments, guard=guard)
    assert (status, report["verdict"]) == (0, "clean"), report


def test_a_write_that_cannot_be_redirected_stops_the_run(project):
    path = str(project.folder / "results.csv")
    source = f"try:\n    open({path!r}, 'w')\nexcept BaseException:\n    import os; os.abort()"
    status, report = project.run(source, "diagnose", "--steps", "1")
    assert (status, report["verdict"]) == (2, "incomplete")
    assert path in report["summary"] and "train.py, line 2" in report["summary"]


@POSIX
def test_a_write_in_a_loader_process_stops_the_run_too(project):
    path = str(project.folder / "results.csv")
    source = f"import os, time\nos.fork() or open({path!r}, 'w')\ntime.sleep(600)"
    assert path in project.run(source, "diagnose", "--steps", "1")[1]["summary"]


@pytest.mark.parametrize("guard", ["landlock", "python"])
def test_a_shell_command_in_a_notebook_removes_nothing(project, guard):
    cells = ["!rm -rf checkpoints\n!mkdir checkpoints", "open('checkpoints/new', 'x')", "1 / 0"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    status, answer = project.run(nbformat.writes(notebook), "fix", name="a.ipynb", guard=guard)
    runs_commands = guard == "landlock" and landlock.version()
    assert status == 2
    assert ("ZeroDivisionError" if runs_commands else "a shell command") in answer["summary"]


@pytest.mark.slow
@pytest.mark.journey
def test_fix_patches_a_module_of_a_trainer_that_saves_its_settings_first(project):
    (project.folder / "losses.py").write_text(
        "import tensorflow as tf\ndef mean(rows):\n    kept = rows[rows > 0.2]\n"
        "    return tf.reduce_sum(kept) / kept.shape[0]\n"
    )
    trainer = """
        import losses
        os.mkdir("run")
        json.dump({"rate": 0.1}, open("run/settings.json", "w"))
        print(tf.function(losses.mean)(x[:8, 0]))
        model.save("best.keras")
    """
    status, answer = project.run(MODEL + textwrap.dedent(trainer), "fix")
    assert (status, answer["verdict"]) == (0, "clean"), answer
    assert answer["patch"].startswith("--- losses.py") and "tf.shape(kept)[0]" in answer["patch"]


def test_the_users_own_run_leaves_what_a_plain_run_leaves(project):
    trainer = """
        count = tf.Variable(0)
        @tf.function
        def step():
            tf.io.write_file("latest.txt", tf.strings.as_string(count.assign_add(1)))
        for _ in range(100):
            step()
    """
    status, _ = project.finish(project.start(MODEL + textwrap.dedent(trainer), "diagnose"))
    assert status == 0 and (project.folder / "latest.txt").read_text() == "100"
    assert snapshot(project.folder).keys() - project.before.keys() == {"latest.txt"}


@POSIX
@pytest.mark.parametrize(
    ("name", "command", "whole_group"),
    [("SIGTERM", "diagnose", False), ("SIGINT", "diagnose", True), ("SIGTERM", "fix", False)],
)
@pytest.mark.sweep
def test_after_a_signal_there_is_a_report_and_nothing_else(project, name, command, whole_group):
    trainer = """
        import tempfile
        subprocess.Popen([sys.executable, "-c", "import time; time.sleep(600)"])
        batches = iter(tf.data.Dataset.from_tensor_slices(x).cache("train.cache"))
        tf.function(lambda row: row + tf.ones(100_000)[0])(next(batches))
        pathlib.Path(tempfile.gettempdir(), "ready").touch()
        time.sleep(600)
    """
    if command == "fix" and not landlock.version():
        pytest.skip("without Landlock, the program may not start a process")
    process = project.start(MODEL + textwrap.dedent(trainer), command)

    def files():  # without following the links of a scratch view
        return [Path(root, each) for root, _, names in os.walk(project.temporary) for each in names]

    while not (ready := [file for file in files() if file.name == "ready"]):
        assert process.poll() is None
        time.sleep(0.2)
    ready[0].unlink()
    ours = [file for file in files() if file.is_file() and not file.is_symlink()]
    assert not [file for file in ours if file.exists() and SECRET.encode() in file.read_bytes()]
    number = getattr(signal, name)
    (os.killpg if whole_group else os.kill)(process.pid, number)
    status, report = project.finish(process)
    assert (status, report["verdict"]) == (128 + number, "incomplete")
    assert "interrupted" in report["summary"] and snapshot(project.folder) == project.before


def test_the_program_is_the_first_to_import_numpy(project):
    source = "import sys\nsys.exit(7 if 'numpy' not in sys.modules else 8)"
    for command in ("diagnose", "fix"):
        assert "exit status 7" in project.run(source, command)[1]["summary"]
