"""Whose marks reach a gradebook. A stand-in gives each notebook as many points as its name says."""

import csv
import re
from pathlib import Path

import pytest

from graphclinic.cli import main
from graphclinic.grading import classroom
from graphclinic.grading.marks import Mark, Outcome

pytestmark = pytest.mark.sample  # they take a few seconds in all
ENGLISH = ("Identifier,Full name,Email address,Status,Group,Grade", "Participant ")
GERMAN = ("ID,Vollständiger Name,E-Mail-Adresse,Status,Gruppe,Bewertung", "Teilnehmer/in")
SPANISH = (
    "Identificador,Nombre completo,Dirección de correo,Estado,Grupo,Calificación",
    "Participante",
)


def folder(name, points, lab=1):
    return f"{name}_assignsubmission_file/{points}.ipynb@{lab}"


def worksheet(*groups, language=ENGLISH):
    """Ada, Bob and Cy are participants 1, 2 and 3."""
    heading, participant = language
    rows = [
        f'{participant}{number},{name},{name}@x.test,Submitted,"{group}",'
        for number, (name, group) in enumerate(zip(["Ada", "Bob", "Cy"], groups, strict=True), 1)
    ]
    return "\n".join([heading, *rows])


@pytest.fixture
def export(hand_in, monkeypatch, tmp_path):
    def stand_in(job, scratch, stop):
        if "fail" in job.file.name:
            return job.ungraded("no kernel")
        points = int(re.search(r"(\d)\.ipynb", job.file.name)[1])
        tasks = [(lab, task) for lab, tasks in job.syllabus.items() for task in tasks]
        statuses = ["right"] * points + ["wrong"] * len(tasks)
        return Outcome([Mark(lab.stem, t.id, statuses[i]) for i, (lab, t) in enumerate(tasks)])

    def export(platform, files, roster=None, options=()):
        """Returns the exit status, and the gradebook's rows under its heading."""
        hand_in(*files)
        if roster:
            Path("roster.csv").write_text(roster, encoding="utf-8")
            options = [*options, "--roster", "roster.csv"]
        status = main(["grade", "class", "--csv", "marks.csv", "--gradebook", platform, *options])
        if status == 2:
            return status, []
        with open(f"marks-{platform}.csv", encoding="utf-8-sig", newline="") as file:
            return status, list(csv.reader(file))[1:]

    monkeypatch.setattr(classroom, "run_job", stand_in)
    monkeypatch.setattr("graphclinic.grading.pages._chart", lambda *_: None)
    monkeypatch.chdir(tmp_path)
    return export


def grades(exported):
    status, rows = exported
    return status, {row[0].removeprefix("Participant "): row[2] for row in rows if row[2]}


@pytest.mark.parametrize("language", [ENGLISH, GERMAN, SPANISH])
@pytest.mark.parametrize(
    "group, in_download",
    [
        ("Team A", "Team A_3"),  # participant 3 is in the other group
        ("Cy", "Cy_3"),  # and the group even has that participant's name
        ("Ada", "Ada_1"),
        ("Lab_1: R&D, west", "Lab 1 Ramp;D, west_3"),
        ("E\u0301quipe A", "Équipe A_3"),
        ("Default group", "Default group"),
    ],
)
def test_a_groups_work_goes_to_its_members(group, in_download, language, export):
    roster = worksheet(group, group, "Team B", language=language)
    exported = export("moodle", [folder(in_download, 4), folder("Team B_2", 1)], roster)
    assert grades(exported) == (0, {"1": "4", "2": "4", "3": "1"})


def test_the_only_group_that_handed_in_may_have_a_persons_name(export):
    exported = export("moodle", [folder("Cy_3", 4)], worksheet("Cy", "Cy", "Team B"))
    assert grades(exported) == (0, {"1": "4", "2": "4", "3": "0"})


def test_older_moodle_gives_each_member_a_copy(export):
    files = [folder("A-Ada_1", 4), folder("A-Bob_2", 4), folder("B-Cy_3", 1)]
    exported = export("moodle", files, worksheet("A", "A", "B"))
    assert grades(exported) == (0, {"1": "4", "2": "4", "3": "1"})


def test_a_list_of_participants_names_all_of_a_students_groups(export):
    roster = 'First name,Email address,Groups\nAda,a@x.test,"Monday, Team A"\nBob,b@x.test,Monday'
    rows = [["Ada", "a@x.test", "4"], ["Bob", "b@x.test", "0"]]
    assert export("moodle", [folder("Team A_3", 4)], roster) == (0, rows)


@pytest.mark.parametrize(
    "roster", [None, "name\nAda Smith\nBob", "name,files\nAda Smith,Team B_4_assignsubmission_file"]
)
def test_a_number_that_may_be_a_groups_is_not_exported(roster, export, capsys):
    files = [folder("Ada Smith_3", 4), folder("Team B_4", 1)]
    assert export("moodle", files, roster) == (2, [])
    assert "grading worksheet" in capsys.readouterr().err


def test_a_group_that_the_worksheet_does_not_show_is_nobodys(export, capsys):
    roster = worksheet("Team A", "Team A", "Ada").replace("Group", "Ryhmä")
    assert grades(export("moodle", [folder("Team A_2", 4), folder("Ada_3", 1)], roster)) == (1, {})
    assert "a column `group`" in capsys.readouterr().out


def test_two_groups_with_one_folder_name_are_not_guessed(export):
    exported = export("moodle", [folder("A B_8", 4)], worksheet("A_B", "A B", "C"))
    assert grades(exported) == (1, {})


def test_a_groups_and_a_participants_number_may_meet_in_two_downloads(export):
    files = [folder("one/Cy_7", 2), folder("one/Ada_8", 3), folder("two/Team A_7", 4, lab=2)]
    exported = export("moodle", files, worksheet("Team A", "Team A", "Team B"))
    assert {n: grades(exported)[1][n] for n in "1278"} == {"1": "4", "2": "4", "7": "2", "8": "3"}


def test_one_worksheet_does_not_get_the_sum_of_two_group_assignments(export):
    files = [folder("one/A_7", 4), folder("two/A_7", 3, lab=2)]
    roster = worksheet("A", "A", "A")
    assert grades(export("moodle", files, roster)) == (1, {})
    assert grades(export("moodle", [], roster, ["--only", "2"])) == (0, dict.fromkeys("123", "3"))


def test_any_list_of_names_confirms_each_assignments_numbers(export):
    files = [folder("one/Ada_1", 4), folder("one/Bob_2", 2), folder("two/Ada_7", 3, lab=2)]
    exported = export("moodle", files, "name\nAda\nBob")
    assert grades(exported) == (0, {"1": "4", "2": "2", "7": "3"})


def test_blind_marking_goes_by_the_worksheets_numbers(export):
    roster = "ID,Status,Bewertung\nTeilnehmer/in1,x,\nTeilnehmer/in2,x,"
    exported = export("moodle", [folder("Teilnehmerin_2", 4)], roster)
    assert grades(exported) == (0, {"1": "0", "2": "4"})


def test_canvas_gets_no_empty_cell_that_would_erase_a_mark(export, capsys):
    files = ["ada_11_901_4.ipynb", "ada_11_902_3.ipynb@2", "bob_12_903_2.ipynb@2"]
    status, rows = export("canvas", [*files, "bob_12_904_fail.ipynb"])
    assert (status, rows[1:]) == (1, [["ada", "11", "", "", "", "4", "3"]])
    assert "bob has no mark yet for lab 1" in capsys.readouterr().out
    status, rows = export("canvas", [], options=["--only", "2"])
    assert (status, [row[-1] for row in rows[1:]]) == (0, ["3", "2"])


def test_moodles_gradebook_gets_no_empty_cell_while_a_name_is_open(export):
    roster = "name,email\nAda,a@x.test\nBob,b@x.test"
    exported = export("moodle", ["ada/4.ipynb", "Untitled3.ipynb"], roster)
    assert exported == (1, [["Ada", "a@x.test", "4"]])
