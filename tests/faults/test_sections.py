"""The index of the sections that teach each fault, and the links that are made from it."""

import json
from pathlib import Path

import nbformat

from graphclinic import explain
from graphclinic.faults import faults, sections
from graphclinic.faults.sections import INDEX, NO_LESSON, section_of
from tools.section_index import index_path, index_text, write_index

ROOT = Path(__file__).parents[2]
TAUGHT = json.loads(INDEX.read_bytes())


def test_the_index_is_current():
    assert json.loads(index_text(ROOT)) == TAUGHT, "run python -m tools.section_index"


def test_each_entry_names_a_lesson_that_teaches_it():
    assert TAUGHT and set(TAUGHT) <= set(faults())
    wrong = {name: list(notebooks) for name, notebooks in TAUGHT.items() if not section_of(name)}
    assert not wrong, "set `lesson` in each of these entries to one of the lessons that teach it"


def test_each_indexed_cell_is_a_heading_of_the_built_lesson():
    names = {notebook for cells in TAUGHT.values() for notebook in cells}
    built = {name: nbformat.read(ROOT / "notebooks" / name, as_version=4) for name in names}
    for fault_id, cells in TAUGHT.items():
        for notebook, cell_id in cells.items():
            (cell,) = [cell for cell in built[notebook].cells if cell.id == cell_id]
            assert fault_id in cell.metadata.teaches
            assert cell.cell_type == "markdown" and cell.source.startswith("##"), cell_id


def test_the_entry_chooses_among_the_lessons_that_teach_a_fault(tmp_path, monkeypatch):
    lesson = faults()["index-clamped"].lesson
    sources = tmp_path / "notebooks" / "src"
    sources.mkdir(parents=True)
    for number in (lesson - 1, lesson, lesson + 1):
        text = '# %% [markdown] teaches=["check-dropped", "index-clamped"]\n# ## A heading\n'
        (sources / f"{number:02d}_lesson.py").write_text(text, encoding="utf-8")
    write_index(tmp_path)
    monkeypatch.setattr(sections, "INDEX", index_path(tmp_path))

    link = f"{lesson:02d}_lesson.ipynb#cell-id=teaches-check-dropped"
    assert section_of("index-clamped").link == link
    assert section_of("assert-dropped") is None
    assert section_of("unknown") is None


def test_an_entry_names_its_lesson_or_says_that_there_is_none():
    for fault in faults().values():
        second_line = repr(explain(fault.id)).splitlines()[1].strip()
        taught = f"Lesson {fault.lesson} teaches this fault."
        assert second_line == (taught if fault.id in TAUGHT else NO_LESSON), fault.id
