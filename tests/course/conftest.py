from pathlib import Path

import nbformat
import pytest
from nbformat.v4 import new_code_cell, new_notebook
from nbval.plugin import IPyNbFile, coalesce_streams

from graphclinic.course.notebook_run import own_code_cells, run_notebook
from graphclinic.notebook_files import read_notebook
from tools.lesson_sources import tagged, try_its


def _added(source, *tags):
    return new_code_cell(source, metadata={"tags": ["added", *tags]})


def _with_answers_and_reruns(cells, exercises):
    printed_answer = {exercise.starter: exercise.right[0] for exercise in exercises}
    _, setup, *code = [cell for cell in cells if cell.cell_type == "code"]
    helpers = str(Path(__file__).with_name("in_the_kernel.py"))
    start = f"_tests = __import__('runpy').run_path({helpers!r})\n_tests['watch_settings']()"
    extended = []
    for cell in cells:
        extended.append(cell)
        if cell is setup:
            extended.append(_added(start))
        elif cell.source in printed_answer:
            extended.append(_added(printed_answer[cell.source], "must-pass"))
    last = max(place for place, cell in enumerate(code) if tagged(cell, "try-it"))
    earlier = [c.source for c in code[:last] if not (tagged(c, "plot") or tagged(c, "try-it"))]
    extended.append(_added(f"_tests['run_again_backwards']({earlier!r})"))
    for exercise in exercises:
        # The wrong answers come last, so that nothing left by a right answer can save them.
        extended += [_added(each, "must-pass") for each in exercise.right]
        extended += [_added(each, "must-fail") for each in [exercise.starter, *exercise.wrong]]
    return [*extended, _added("_tests['require_settings_kept']()")]


@pytest.fixture
def write_notebook(tmp_path):
    """Write a notebook whose cells are given as source text, or ready made."""

    def write(name, *cells):
        made = [new_code_cell(cell) if isinstance(cell, str) else cell for cell in cells]
        path = tmp_path / f"{name}.ipynb"
        path.parent.mkdir(parents=True, exist_ok=True)
        nbformat.write(new_notebook(cells=made), path)
        return path

    return write


@pytest.fixture
def check_notebook(request):
    """Run a notebook once with papermill, and hold that run to nbval's strict comparison too.

    Each Try it is run as it stands and then as solved, which must change no later output. Then
    the earlier cells are run again, out of order, and every starter and answer is judged anew.
    """

    def check(path):
        notebook, source = read_notebook(path), path.parent / "src" / f"{path.stem}.py"
        exercises = try_its(source) if path.parent.name == "notebooks" and source.exists() else []
        if exercises:
            notebook.cells = _with_answers_and_reruns(notebook.cells, exercises)
        result = run_notebook(notebook, timeout=900)
        assert result.status == "passed", f"code cell {result.cell}: {result.problem}"
        cells = own_code_cells(result.executed)
        for cell in cells:
            printed = "".join(output.get("text", "") for output in cell.outputs)
            is_wrong = tagged(cell, "try-it") or tagged(cell, "must-fail")
            shown = f"{cell.source}\n\n{printed}"
            assert ("✓ Right: " in printed) == tagged(cell, "must-pass"), shown
            assert ("✗ Not yet: " in printed) == is_wrong, shown
        cells = [cell for cell in cells if not tagged(cell, "added")]
        stored = IPyNbFile.from_parent(request.session, path=path)
        stored.setup_sanitize_files()
        for item, fresh in zip(stored.collect(), cells, strict=True):
            outputs = coalesce_streams(fresh.outputs)
            noise = [output.text for output in outputs if output.get("name") == "stderr"]
            assert not noise, f"log noise in {item.name}"
            # nbval's own rule, by which a lab, which stores no output, only has to run.
            if item.options["check"] and item.cell.execution_count is not None:
                same = item.compare_outputs(outputs, coalesce_streams(item.cell.outputs))
                assert same, "\n".join([f"{item.name} differs", *item.comparison_traceback])

    return check
