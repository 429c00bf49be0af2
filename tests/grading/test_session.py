"""The command around the marking. Here a stand-in gives each notebook its first point."""

import csv
import json
import os
import stat
from pathlib import Path
from unittest.mock import Mock

import pytest

from graphclinic.cli import main
from graphclinic.grading import classroom, jobs
from graphclinic.grading.marks import Mark, Outcome, Result
from graphclinic.grading.pages import write_pages

pytestmark = pytest.mark.sample  # they take a few seconds in all
MOODLE = "_assignsubmission_file/x.ipynb"


@pytest.fixture(autouse=True)
def ran(monkeypatch, tmp_path):
    started = []

    def first_point(job, scratch, stop):
        started.append(job)
        if "fail" in job.file.name:
            return job.ungraded("no kernel")
        tasks = [(lab, task) for lab, tasks in job.syllabus.items() for task in tasks]
        return Outcome(
            [Mark(s.stem, t.id, "wrong" if t != s.tasks[0] else "right") for s, t in tasks]
        )

    monkeypatch.setattr(classroom, "run_job", first_point)
    monkeypatch.setattr("graphclinic.grading.pages._chart", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return started


def grade(options=""):
    return main(["grade", "class", "--csv", "marks.csv", "--jobs", "1", *options.split()])


def rows(name="marks.csv"):
    with open(name, encoding="utf-8-sig", newline="") as file:
        return list(csv.reader(file))


def test_list_runs_and_writes_nothing(hand_in, ran, capsys):
    hand_in("lab1_ada.ipynb", "Untitled.ipynb")
    assert main(["grade", "class", "--list"]) == 0
    said = capsys.readouterr().out
    assert "ada\n    lab1_ada.ipynb: lab 1" in said and "Untitled.ipynb has no student's" in said
    assert not ran and os.listdir() == ["class"]


def test_a_doubt_is_said_before_grading_and_sets_the_status(hand_in, ran, capsys):
    hand_in("lab1_ada.ipynb", "lab2_ada_smith.ipynb@2")
    assert grade() == 1
    said = capsys.readouterr().out
    assert said.index("may be one person") < said.index("--roster") < said.index("[1/2]")
    Path("roster.csv").write_text("name\nAda Smith\n")
    assert grade("--roster roster.csv") == 0
    assert len(ran) == 2 and {row[0] for row in rows()[1:]} == {"Ada Smith"}
    assert sorted(os.listdir("marks-feedback")) == ["Ada_Smith.html", "index.html"]


def test_nameless_notebooks_in_a_nameless_folder_may_be_several_peoples(hand_in, capsys):
    hand_in("01_slice_gradients.ipynb", "Copy of 02_static_shapes.ipynb@2")
    assert grade() == 1 and "count as one student's" in capsys.readouterr().out


def test_only_what_changed_runs_again(hand_in, ran, monkeypatch):
    def reruns(options=""):
        ran.clear()
        assert grade(options) == 0
        return [job.file.parts[0] for job in ran]

    hand_in("ada/lab.ipynb", "bob/lab.ipynb", "bob/helper.py")
    assert reruns() == ["ada", "bob"] and reruns() == []
    hand_in("ada/lab.ipynb")
    assert reruns() == ["ada"]
    Path("class/bob/helper.py").write_text("other")
    assert reruns() == ["bob"]
    for options in ("--timeout 5", "--memory 2", "--only 1.1"):
        assert reruns(options) == ["ada", "bob"]
    monkeypatch.setattr(jobs, "_fingerprint", lambda: "another release")
    assert reruns() == ["ada", "bob"]


def test_an_interrupted_run_keeps_its_marks_and_says_which_are_missing(hand_in, ran, monkeypatch):
    hand_in("ada/lab.ipynb", "bob/lab.ipynb")
    real = classroom.Classroom.run

    def interrupted(*arguments):
        yield next(real(*arguments))
        raise KeyboardInterrupt

    monkeypatch.setattr(classroom.Classroom, "run", interrupted)
    assert grade() == 130
    assert sorted(row[5] for row in rows()[1::4]) == ["not graded", "right"]


def test_a_changed_notebooks_old_mark_goes_as_the_run_starts(hand_in, monkeypatch):
    hand_in("ada/lab.ipynb", "bob/lab.ipynb")
    assert grade() == 0
    hand_in("bob/lab.ipynb")
    monkeypatch.setattr(classroom, "run_job", Mock(side_effect=KeyboardInterrupt))
    assert grade() == 130
    assert [row[5] for row in rows()[1::4]] == ["right", "not graded"]


def test_a_failure_is_not_kept_nor_hidden_by_another_version(hand_in, ran):
    hand_in("ada/lab.ipynb", "ada/ada_fail.ipynb")
    assert (grade(), grade(), len(ran)) == (1, 1, 3)
    assert rows()[1][5] == "not graded"


def test_the_ledger_has_a_format(hand_in, ran, capsys):
    hand_in("ada/lab.ipynb")
    ledger = Path(".marks.csv.json")
    ledger.write_text("{")
    assert grade() == 0 and json.loads(ledger.read_text())["format"] == 1
    ledger.write_text('{"format": 2}')
    assert grade() == 2 and "later release" in capsys.readouterr().err


def test_results_of_the_first_release_are_graded_over(hand_in):
    folder = hand_in("ada/lab.ipynb")
    (folder / "m.csv").write_bytes(b"student,lab,exercise,points,max_points,status\r\n")
    pages = folder / "m-feedback"
    pages.mkdir()
    head = '<!DOCTYPE html>\n<html lang="en"><head><meta charset="utf-8"><title>{}</title>'
    for name, title in [("index", "The class"), ("smith", "Feedback for smith"), ("own", "Mine")]:
        (pages / f"{name}.html").write_bytes(head.format(title).encode())
    assert main(["grade", "class", "--csv", "class/m.csv"]) == 0
    assert {row[0] for row in rows("class/m.csv")} == {"student", "ada"}
    assert sorted(os.listdir(pages)) == ["ada.html", "index.html", "own.html"]


def test_an_unwritable_target_is_refused_at_the_start(hand_in, ran, capsys):
    hand_in("ada/lab.ipynb")
    Path("marks.csv").write_text("name\nada")
    assert grade("--roster marks.csv") == 2
    assert main(["grade", "class", "--csv", "marks.csv/a.csv"]) == 2
    Path("marks.csv").chmod(stat.S_IRUSR)
    assert grade() == 2
    assert capsys.readouterr().err.count("cannot be written") == 2 and not ran


def test_a_locked_file_gets_one_beside_it(hand_in, monkeypatch, capsys):
    hand_in("ada/lab.ipynb", "bob/lab.ipynb")
    Path("marks-2.csv").write_text("the instructor's own")
    replace = os.replace

    def as_on_windows(draft, path):
        if Path(path).name == "marks.csv":
            raise PermissionError(13, "Access is denied")
        replace(draft, path)

    monkeypatch.setattr(os, "replace", as_on_windows)
    assert grade() == 1
    assert "Marks: marks-3.csv" in capsys.readouterr().out
    assert len(rows("marks-3.csv")) == 9 and rows("marks-2.csv") == [["the instructor's own"]]


def test_only_grades_what_was_set(hand_in, ran):
    hand_in("ada/a.ipynb", "ada/b.ipynb@2")
    assert grade("--only 1.2,1.1,3") == 0
    assert [row[5] for row in rows()[1:]] == ["right", "wrong"] + ["not submitted"] * 4
    assert len(ran) == 1


@pytest.mark.parametrize("only, count", [("--only 0.1", 1), ("--only 0", 4), ("", 4)])
def test_lab_0_is_graded_like_any_other(only, count, hand_in, ran):
    hand_in("lee_11_901_x.ipynb@0")
    assert grade(f"{only} --gradebook canvas") == 0
    heading, *marks = rows()
    assert heading == ["student", "lab", "exercise", "points", "max_points", "status"]
    assert marks[0][1:5] == ["00_how_tensorflow_runs_your_code", "read-the-chain", "1", "1"]
    assert len(marks) == count
    assert rows("marks-canvas.csv")[0][5:] == ["Lab 0: How TensorFlow runs your code"]


def test_helpers_get_their_own_names_and_receipts_no_row(hand_in, ran, capsys):
    attempt = "Lab 1_cy_attempt_2026-01-05-10-00-00"
    hand_in("ada_11_901_x.ipynb", "ada_11_902_help-1.py", "bo_12_903_help.py", "di_13_link.html")
    hand_in(f"{attempt}.txt", f"{attempt}_x.ipynb", f"{attempt}_my_help.py", "shared.py")
    assert grade() == 0
    assert [sorted(name for (name,) in job.companions) for job in ran] == [
        ["help-1.py", "help.py", "shared.py"],
        ["my_help.py", "shared.py"],
    ]
    assert [row[2] for row in rows() if not row[1]] == ["bo_12_903_help.py"]
    assert "di handed in no lab, only di_13_link.html" in capsys.readouterr().out


def test_canvas_gets_its_ids_and_a_total_for_each_lab(hand_in):
    hand_in("a/lee_11_901_x.ipynb", "b/lee_11_902_x.ipynb@2", "a/lee_12_903_fail.ipynb")
    assert grade("--gradebook canvas") == 1
    heading, *rest = rows("marks-canvas.csv")
    assert heading[:5] == ["Student", "ID", "SIS User ID", "SIS Login ID", "Section"]
    assert [title[:6] for title in heading[5:]] == ["Lab 1:", "Lab 2:"]
    assert [",".join(row) for row in rest] == [
        "Points Possible,,,,,4,4",
        "lee (11),11,,,,1,1",
    ]


def test_an_institutions_number_is_not_passed_off_as_canvas_id(hand_in):
    hand_in("smithada_11_901_x.ipynb")
    Path("roster.csv").write_text("name,id,section\nAda Smith,10,A\nBob Jones,11,A\n")
    assert grade("--gradebook canvas --roster roster.csv") == 0
    expected = ["Ada Smith,11,10,,A,1", "Bob Jones,,11,,A,0"]
    assert [",".join(row) for row in rows("marks-canvas.csv")[2:]] == expected


def test_moodle_gets_a_row_for_each_of_its_numbers(hand_in):
    hand_in(f"a/Ada_1{MOODLE}", f"b/Ada_7{MOODLE}@2", f"a/Bob_2{MOODLE}")
    Path("roster.csv").write_text("name\nAda\nBob\n")
    assert grade("--gradebook moodle --roster roster.csv") == 0
    assert [",".join(row[:5]) for row in rows("marks-moodle.csv")] == [
        "Identifier,Full name,Grade,Maximum Grade,Last modified (grade)",
        "Participant 1,Ada,1,4,",
        "Participant 7,Ada,1,4,",
        "Participant 2,Bob,1,4,",
    ]


def test_a_student_without_an_id_is_left_out_of_the_gradebook_and_named(hand_in, capsys):
    hand_in("ada/lab.ipynb", "bob/lab.ipynb")
    Path("roster.csv").write_text("First name,Last name,Email address\nAda,S,a@x.test\nBob,T,\n")
    assert grade("--gradebook moodle --roster roster.csv") == 1
    assert rows("marks-moodle.csv")[1:] == [["Ada S", "a@x.test", "1"]]
    assert "Bob T has no Email address" in capsys.readouterr().out


def test_the_hardest_is_one_that_somebody_tried(tmp_path):
    statuses = {
        "best-within-budget": ["not attempted"] * 3,
        "latest-reading": ["right", "not attempted", "not attempted"],
        "spread-of-each-class": ["right", "right", "wrong"],
    }
    results = [
        Result(f"s{i}", [Mark("01_slice_gradients", id, each[i]) for id, each in statuses.items()])
        for i in range(3)
    ]
    write_pages(results, [], tmp_path)
    page = (tmp_path / "index.html").read_text(encoding="utf-8")
    assert page.index(">1.3 ") < page.index(">1.2 ") < page.index(">1.1 ")
    assert "latest-reading" not in page + (tmp_path / "s0.html").read_text(encoding="utf-8")
