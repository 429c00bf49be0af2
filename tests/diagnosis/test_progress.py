"""Progress depends on the speed of the machine, so a finished notebook must not keep it."""

import nbformat

from graphclinic.analyze import progress
from graphclinic.course.notebook_run import repeat_with_nbval, run_notebook

CELL = """\
import os
from graphclinic.analyze import progress
progress._PATIENCE = float(os.environ["PATIENCE"])
print("before")
with progress.Progress() as show:
    show("running it eagerly")
    show("running it as a graph")
print("after")
"""


def test_a_slow_run_leaves_the_same_notebook_as_a_quick_one(monkeypatch):
    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(CELL)])
    monkeypatch.setenv("PATIENCE", "1000")
    quick = run_notebook(notebook).executed
    monkeypatch.setenv("PATIENCE", "0")
    outputs = run_notebook(notebook).executed.cells[-1].outputs
    assert [each.data for each in outputs if each.output_type == "display_data"] == [{}]
    assert "".join(each.get("text", "") for each in outputs) == "before\nafter\n"
    assert repeat_with_nbval(quick, strict=True, timeout=900) is None


def test_a_terminal_is_told(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_PATIENCE", 0)
    with progress.Progress() as show:
        show("running it eagerly")
    assert "running it eagerly" in capsys.readouterr().err
