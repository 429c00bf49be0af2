"""Use the Graph Clinic of this Python as a new user would, in folders with spaces and accents.

python tools/rehearse/new_user.py [STEP...]

A step is one of those below, or a notebook such as notebooks/01_slice_gradients.ipynb.
It needs nothing of the checkout but this file, except for the steps `make.py` and `file-guard`.
"""

import csv
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
import traceback
import urllib.request
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil

from graphclinic.paths import course_root

COMMAND = shutil.which("graphclinic", path=Path(sys.executable).parent) or "graphclinic"
MAKE = Path(__file__).absolute().parents[2] / "make.py"
LAB = "01_slice_gradients.ipynb"
BROKEN = """\
import tensorflow as tf
def fn(x): return tf.sqrt(x)
def make_args(): return (tf.zeros(2),)
"""
SLEEPY = """\
import time
def fn(x):
    time.sleep(3600)
def make_args(): return (1.0,)
"""
# It stops at 4 GB, so that a limit that fails cannot take the machine down.
GREEDY = """\
import time
def fn(x):
    held = [b"x" * 2**27 for _ in range(32)]
    time.sleep(10)
    return x + len(held)
def make_args(): return (1.0,)
"""
TRAINER = """\
import keras, numpy as np
open("settings.json", "w").write("{}")
model = keras.Sequential([keras.Input((3,)), keras.layers.Dense(1)])
model.compile("sgd", "mse")
saver = keras.callbacks.ModelCheckpoint("modèle.keras")
model.fit(np.loadtxt("données/x.txt"), np.ones((8, 1)), epochs=100, verbose=0, callbacks=[saver])
"""
CHECKS = """\
import graphclinic, tensorflow as tf
from graphclinic.exercises import check
from graphclinic.cli import main
graphclinic.setup()

@tf.function(jit_compile=True)
def wrong(prices, ratings, budgets):
    return budgets

@tf.function(jit_compile=True)
def right(prices, ratings, budgets):
    scores = tf.where(prices[None, :] <= budgets[:, None], ratings, -float("inf"))
    return tf.gather(prices, tf.argmax(scores, axis=1))

assert not check("best-within-budget", wrong)
assert check("best-within-budget", right)
assert main(["progress"]) == 0
"""


def run(*arguments: object, status: int = 0) -> str:
    print("$ graphclinic", *arguments, flush=True)
    done = subprocess.run([COMMAND, *map(str, arguments)], stdout=subprocess.PIPE, text=True)
    print(done.stdout, flush=True)
    assert done.returncode == status, f"status {done.returncode}, and not {status}"
    return done.stdout


def serve(*command: object) -> None:
    """The command prints an address, at which JupyterLab has the course and this Python."""
    workspace = Path("mes leçons").absolute()
    words = [*map(str, command), "start", str(workspace), "--no-browser"]
    with subprocess.Popen(words, stdout=subprocess.PIPE, text=True) as server:
        assert server.stdout
        try:
            address = next(line.strip() for line in server.stdout if "http://127.0.0.1" in line)
            origin, token = address.split("/lab/")[0], address.split("token=")[1]
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))

            def fetch(path: str, data: bytes | None = None) -> bytes:
                headers = {"Authorization": f"token {token}"}
                with direct.open(
                    urllib.request.Request(origin + path, data, headers), None, 300
                ) as r:
                    return r.read()

            assert b"JupyterLab" in fetch("/lab")
            assert json.loads(fetch(f"/api/contents/labs/{LAB}"))["content"]["cells"]
            kernels = json.loads(fetch("/api/kernelspecs"))["kernelspecs"]
            assert Path(kernels["python3"]["spec"]["argv"][0]).parent == Path(sys.executable).parent
            fetch("/api/shutdown", b"")
            assert server.wait(120) == 0
        finally:
            with suppress(psutil.NoSuchProcess):
                for process in psutil.Process(server.pid).children(recursive=True):
                    process.kill()
            server.kill()


def report(source: str, *options: str, status: int) -> dict[str, Any]:
    Path("à l'essai.py").write_text(source, encoding="utf-8")
    return json.loads(run("diagnose", "à l'essai.py", "--json", *options, status=status))


def findings(source: str, *options: str) -> list[dict[str, Any]]:
    return report(source, *options, status=1)["findings"]


def diagnose() -> None:
    assert [(each["id"], each["line"]) for each in findings(BROKEN)] == [("sqrt-at-zero", 2)]


def time_limit() -> None:
    late = report(SLEEPY, "--timeout", "10", status=2)
    assert late["outcomes"]["eager"] == "no verdict" and "line 3" in late["summary"]
    time.sleep(2)
    workers = (
        process
        for process in psutil.process_iter(["environ"])
        if "GRAPHCLINIC_WORKER_SCRATCH" in (process.info["environ"] or {})
        and process.info["environ"].get("REHEARSAL_FOLDER") == os.getcwd()
    )
    left = [each.pid for each in workers]
    assert not left, f"the processes {left} still run"


def file_guard() -> None:
    subprocess.run([sys.executable, MAKE.parent / "tests/guard/write_table.py"], check=True)


def scratch_view() -> None:
    Path("modèle.keras").write_text("the trained model", encoding="utf-8")
    Path("données").mkdir()
    Path("données/x.txt").write_text("1 1 1\n" * 8, encoding="utf-8")
    assert report(TRAINER, "--steps", "3", status=0)["verdict"] == "clean"
    assert Path("modèle.keras").read_text(encoding="utf-8") == "the trained model"
    assert sorted(os.listdir()) == ["données", "modèle.keras", "à l'essai.py"]


def memory_limit() -> None:
    assert [each["id"] for each in findings(GREEDY, "--memory-gb", "2")] == ["out-of-memory"]


def check() -> None:
    import nbformat  # slow under Wine, and no other step needs it

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CHECKS)])
    nbformat.write(notebook, "mes réponses.ipynb")
    run("validate", "mes réponses.ipynb")


def grade() -> None:
    for student, source in {"élève un": "solutions", "élève deux": "labs"}.items():
        Path("la classe", student).mkdir(parents=True)
        shutil.copy(course_root() / source / LAB, Path("la classe", student))
    run("grade", "la classe", "--csv", "les notes.csv")
    with open("les notes.csv", encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file))
    assert {row["student"] for row in rows} == {"élève un", "élève deux"}, rows
    assert all(bool(float(row["points"] or 0)) == (row["student"] == "élève un") for row in rows)


STEPS: dict[str, Callable[[], object]] = {
    "make.py": lambda: serve(getattr(sys, "_base_executable", sys.executable), MAKE),
    "doctor": lambda: run("doctor"),
    "start": lambda: serve(COMMAND),
    "check": check,
    "diagnose": diagnose,
    "time-limit": time_limit,
    "memory-limit": memory_limit,
    "file-guard": file_guard,
    "scratch-view": scratch_view,
    "grade": grade,
}


def passes(name: str) -> bool:
    with tempfile.TemporaryDirectory(prefix="cours d'été ", ignore_cleanup_errors=True) as folder:
        os.chdir(folder)
        os.environ["REHEARSAL_FOLDER"] = os.getcwd()  # tells this step's processes from others
        try:
            STEPS[name]() if name in STEPS else run("validate", course_root() / name)
            return True
        except Exception:
            traceback.print_exc(file=sys.stdout, limit=4)
            return False
        finally:
            os.chdir(Path.home())


if __name__ == "__main__":
    failed = [name for name in sys.argv[1:] or STEPS if not passes(name)]
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
