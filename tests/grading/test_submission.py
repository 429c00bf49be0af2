import json

import pytest

from graphclinic.exercises.sheets import sheets
from graphclinic.grading.submission import Submission, labs_in, read_submission
from graphclinic.notebook_files import NotANotebook
from graphclinic.paths import course_root


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "cp1252"])
def test_reads_what_editors_save(encoding, tmp_path):
    cells = [{"cell_type": "code", "source": source} for source in (["# é\r\n", "a"], "b", None)]
    path = tmp_path / "lab"
    path.write_bytes(json.dumps({"cells": [*cells, 7]}, ensure_ascii=False).encode(encoding))
    assert read_submission(path).code == ("# é\na", "b")


@pytest.mark.parametrize(
    "content", [b"", b"PK\3\4", b"\xff\0\1", b"[]", b"{}", b"[" * 10**5], ids=range(6)
)
def test_anything_else_is_not_a_notebook(content, tmp_path):
    (tmp_path / "lab.ipynb").write_bytes(content)
    with pytest.raises(NotANotebook):
        read_submission(tmp_path / "lab.ipynb")


@pytest.mark.parametrize("sheet", sheets(), ids=lambda sheet: sheet.stem)
def test_a_lab_is_known_by_any_one_of_its_parts(sheet):
    whole = read_submission(course_root() / "labs" / f"{sheet.stem}.ipynb")
    answers = tuple(task.solution for task in sheet.tasks)
    for part in (whole, Submission((), whole.prose), Submission(answers, "")):
        assert labs_in(part) == [sheet]


def test_no_lesson_is_taken_for_a_lab():
    for path in (course_root() / "notebooks").glob("*.ipynb"):
        assert not labs_in(read_submission(path)), path.name
