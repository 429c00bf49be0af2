"""What can be told about the committed notebooks without running them."""

import json
import re
from urllib.parse import unquote

import nbformat
import pytest

from graphclinic.course.manifest import GUIDES, LABS, LESSONS
from graphclinic.course.notebook_run import own_code_cells
from graphclinic.notebook_files import read_notebook
from graphclinic.paths import course_notebooks, course_root
from tools.build_notebooks import targets

ROOT = course_root()
NOTEBOOKS = course_notebooks(ROOT)
BRIEFINGS = [ROOT / "notebooks" / f"{unit.stem}.ipynb" for unit in LABS if not unit.has_lesson]
UNITS = [path for path in NOTEBOOKS if path.stem not in GUIDES and path not in BRIEFINGS]
LESSON_PATHS = [ROOT / "notebooks" / f"{unit.stem}.ipynb" for unit in LESSONS]
MACHINE_PATH = re.compile(
    r"(?<![\w./])/(home|root|tmp|work|Users|usr|opt|var|private)/|site-packages|ipykernel_\d"
    r"|\b[A-Z]:\\\\[A-Z]| at 0x[0-9a-f]{6}"
)


def each(paths):
    return pytest.mark.parametrize("path", paths, ids=lambda p: f"{p.parent.name}/{p.stem}")


def outputs_of(notebook):
    return [output for cell in own_code_cells(notebook) for output in cell.outputs]


@pytest.fixture(scope="module")
def built():
    return {target.path: target for target in targets(ROOT)}


def test_every_unit_and_every_source_has_its_notebook(built):
    labs = [ROOT / kind / f"{unit.stem}.ipynb" for unit in LABS for kind in ("labs", "solutions")]
    guides = [ROOT / "notebooks" / f"{name}.ipynb" for name in GUIDES]
    assert set(NOTEBOOKS) == set(built) == {*LESSON_PATHS, *BRIEFINGS, *labs, *guides}


@each(NOTEBOOKS)
def test_is_as_its_source_says(path, built):
    def without_outputs(notebook):
        cells = [(c.id, c.cell_type, c.source, c.metadata) for c in notebook.cells]
        return cells, notebook.metadata

    stored = read_notebook(path)
    nbformat.validate(stored)
    assert without_outputs(stored) == without_outputs(built[path].notebook), (
        f"stale: run python -m tools.build_notebooks {path.parent.name}/{path.stem}"
    )
    counts = [cell.execution_count for cell in own_code_cells(stored)]
    if built[path].executed:
        assert counts == list(range(1, len(counts) + 1))
    else:
        assert not any(counts) and not outputs_of(stored)


@each(UNITS)
def test_takes_the_device_from_its_parameters_cell(path):
    cells = own_code_cells(read_notebook(path))
    (place,) = [n for n, cell in enumerate(cells) if "parameters" in cell.metadata.get("tags", ())]
    assert 'device = "cpu"' in cells[place].source
    assert "graphclinic.setup(device" in cells[place + 1].source


@each(UNITS)
def test_no_cell_is_excused_from_the_checks(path):
    for cell in own_code_cells(read_notebook(path)):
        tags = " ".join(cell.metadata.get("tags", ()))
        assert not re.search("nbval|raises-exception|skip-execution|any-device", tags)
        assert not re.search("NBVAL_|PYTEST_VALIDATE", cell.source)


@each(NOTEBOOKS)
def test_stores_no_noise_and_no_path_of_a_machine(path):
    notebook = read_notebook(path)
    for output in outputs_of(notebook):
        assert output.output_type != "error" and output.get("name") != "stderr", output
        output.get("data", {}).pop("image/png", None)
    assert not MACHINE_PATH.findall(json.dumps(notebook))


@each([path for path in NOTEBOOKS if path.parent.name != "labs"])
def test_figures_have_alt_text_and_a_lesson_has_two(path):
    figures = [o for o in outputs_of(read_notebook(path)) if "image/png" in o.get("data", {})]
    assert all(len(o.metadata.get("image/png", {}).get("alt", "")) > 20 for o in figures)
    assert len(figures) >= (2 if path in LESSON_PATHS else 0)


@each(NOTEBOOKS)
def test_links_lead_to_notebooks_that_a_workspace_has(path):
    prose = "\n".join(c.source for c in read_notebook(path).cells if c.cell_type == "markdown")
    prose = re.sub(r"```.*?```|`[^`]*`", "", prose, flags=re.DOTALL)
    for link in re.findall(r'(?:\]\(|href=")([^)"#\s]+)', prose):
        if not link.startswith("https://"):
            assert (path.parent / unquote(link)).resolve() in NOTEBOOKS, link
