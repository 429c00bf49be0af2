"""`graphclinic explain`, and the IPython extension."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from graphclinic.cli import main
from graphclinic.faults import faults

TRACEBACK = Path(__file__).parent / "tracebacks" / "logged_loss.txt"


def python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, timeout=300, **options)


def test_json_from_a_file(capsys):
    assert main(["explain", str(TRACEBACK), "--json"]) == 0
    fault = faults()["print-under-xla"]
    finding = {"id": fault.id, "cause": fault.cause, "fix": fault.fix, "lesson": fault.lesson}
    place = {"file": "project/logged_loss.py", "line": 7}
    assert json.loads(capsys.readouterr().out) == {
        "findings": [finding | place | {"measured": False}]
    }


def test_standard_input_without_tensorflow():
    pasted = TRACEBACK.read_text(encoding="utf-8").encode("utf-16")
    done = python("-X", "importtime", "-m", "graphclinic", "explain", "-", input=pasted)
    assert done.returncode == 0
    assert b"print-under-xla, project/logged_loss.py, line 7" in done.stdout
    assert b"tensorflow" not in done.stderr
    assert b"numpy" not in done.stderr


def test_unknown_text(tmp_path, capsys):
    path = tmp_path / "log"
    path.write_text("KeyError: 3", encoding="utf-8")
    assert main(["explain", str(path)]) == 1
    assert "not recognised" in capsys.readouterr().out
    assert main(["explain", str(path), "--json"]) == 1
    assert json.loads(capsys.readouterr().out) == {"findings": []}


@pytest.mark.parametrize("size", [None, 0, 10_000_001])
def test_missing_empty_or_large_file(tmp_path, capsys, size):
    path = tmp_path / "log"
    if size is not None:
        path.write_bytes(b"x" * size)
    assert main(["explain", str(path), "--json"]) == 2
    printed = capsys.readouterr()
    assert not printed.out
    assert printed.err.startswith("graphclinic: ")


def test_every_listed_fault_can_be_shown(capsys):
    assert main(["explain", "--list", "--json"]) == 0
    assert [fault["id"] for fault in json.loads(capsys.readouterr().out)["faults"]] == [*faults()]
    assert main(["explain", "--list"]) == 0
    assert set(faults()) <= set(capsys.readouterr().out.split())
    assert main(["explain", "--id", "print-under-xla"]) == 0
    assert 'tf.print("loss", loss)' in capsys.readouterr().out
    assert main(["explain", "--id", "print-under-xla", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["fixed"] == faults()["print-under-xla"].fixed


def test_mistyped_id(capsys):
    assert main(["explain", "--id", "print-under-xl"]) == 2
    assert "did you mean print-under-xla" in capsys.readouterr().err


SESSION = """
from IPython.core.interactiveshell import InteractiveShell
shell = InteractiveShell.instance()
known = "import tensorflow as tf; tf.function(lambda x: x.numpy())(tf.ones(1))"
for cell in (known, "%load_ext graphclinic", known, "1 / 0", "%reload_ext graphclinic", known,
             "%unload_ext graphclinic", known):
    print("CELL")
    shell.run_cell(cell)
"""


def test_extension_explains_known_errors_only_while_loaded(tmp_path, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    cells = python("-c", SESSION).stdout.decode(errors="replace").split("CELL")[1:]
    explained = [cell.count("--id numpy-method-in-graph") for cell in cells]
    assert explained == [0, 0, 1, 0, 0, 1, 0, 0]
    assert "AttributeError" in cells[2]
    assert "not recognised" not in cells[3]
