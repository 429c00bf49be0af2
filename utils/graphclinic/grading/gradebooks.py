"""A total for each lab, in the files that Canvas and Moodle import."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from graphclinic.errors import ClinicError
from graphclinic.exercises.sheets import Sheet
from graphclinic.grading import moodle, names
from graphclinic.grading.archives import Parts
from graphclinic.grading.bundles import Bundle
from graphclinic.grading.marks import Result
from graphclinic.grading.roster import Person
from graphclinic.grading.students import Student
from graphclinic.grading.syllabus import Syllabus

Totals = dict[Sheet, int | None]  # None where the total is not known yet


@dataclass
class Gradebook:
    rows: list[Sequence[object]]
    advice: str
    omissions: list[str] = field(default_factory=list)

    def add_if_complete(self, student: Student, cells: Sequence[str], points: Totals) -> None:
        """Both gradebooks take an empty cell for "no mark", which erases an existing mark."""
        if unknown := [f"lab {lab.number}" for lab, total in points.items() if total is None]:
            self.omissions.append(
                f"{student.name} has no mark yet for {', '.join(unknown)}, and is left out, "
                "because an empty cell would erase an existing mark. Settle that and run again, "
                "or export the other labs with --only."
            )
        else:
            self.rows.append([*cells, *points.values()])


def _person(student: Student) -> Person:
    return student.person or Person(student.name)


def _canvas_ids(student: Student, lists_canvas_ids: bool = True) -> tuple[str, str, str]:
    person = _person(student)
    id, number = (
        (person.id, person.number) if lists_canvas_ids else ("", person.number or person.id)
    )
    return next(iter(student.ids("Canvas")), id), number, person.login or person.email


def _personal_folders(students: Sequence[Student]) -> set[Bundle]:
    """Returns the Moodle folders whose number is known to be their owner's, and not a group's.

    The worksheet confirms a number directly. Otherwise every folder in the download must have its
    owner's name on the roster, because a single group may be named after a person.
    """
    folders = [(b, s.person) for s in students for b in s.bundles if b.origin == "Moodle"]
    confirmed = {b for b, person in folders if person and moodle.is_participant(b, person)}
    doubtful = {
        bundle.scope
        for bundle, person in folders
        if bundle not in confirmed
        if not (person and names.same_spelling(bundle.label.key, person.words))
    }
    return confirmed | {bundle for bundle, _ in folders if bundle.scope not in doubtful}


def _group_downloads(students: Sequence[Student], syllabus: Syllabus) -> set[Parts]:
    return {
        moodle.download_of(file)
        for student in students
        for bundle in student.bundles
        if bundle.origin == "Moodle group"
        for file in bundle.files
        if any(lab in syllabus for lab in file.labs)
    }


def _participants(
    student: Student, syllabus: Syllabus, personal: set[Bundle], one_group_assignment: bool
) -> dict[str, list[Sheet]]:
    """Returns the student's Moodle numbers, one for each assignment, and the labs under each."""

    def labs_of(bundles: Sequence[Bundle]) -> list[Sheet]:
        return [lab for lab in syllabus if any(lab.number in bundle.labs for bundle in bundles)]

    found = {
        bundle.stamp.id: labs_of([bundle])
        for bundle in student.bundles
        if bundle.stamp and bundle in personal and (labs_of([bundle]) or not bundle.labs)
    }
    number = _person(student).participant
    # A group's work goes under the member's number, which belongs to the worksheet's assignment.
    group_labs = labs_of([b for b in student.bundles if b.origin == "Moodle group"])
    if number and group_labs and one_group_assignment:
        return {number: group_labs} | found
    if number and not group_labs and not student.ids("Moodle"):
        found[number] = []
    if len(student.ids("Moodle")) <= 1:  # what came by another way was for this assignment
        return {number: labs or list(syllabus) for number, labs in found.items()}
    return found


def _has_participants(students: Sequence[Student]) -> bool:
    return bool(_personal_folders(students)) or any(_person(s).participant for s in students)


def _account(student: Student) -> tuple[str, str, str]:
    person = _person(student)
    return person.email, person.number or person.id, person.login


def check_ids(platform: str, students: Sequence[Student]) -> None:
    if platform == "canvas" and not any(any(_canvas_ids(student)) for student in students):
        raise ClinicError(
            "--gradebook canvas needs Canvas's ids, and these files have none. Grade Canvas's "
            "own download, or give its gradebook's export as --roster"
        )
    has_accounts = any(any(_account(student)) for student in students)
    if platform == "moodle" and not (_has_participants(students) or has_accounts):
        raise ClinicError(
            "--gradebook moodle needs Moodle's ids. Give the assignment's grading worksheet or "
            "the list of participants as --roster. A download alone is not enough, because the "
            "number in a folder's name may be a group's, and its marks would go to the wrong person"
        )


def _totals(result: Result, syllabus: Syllabus, is_settled: bool) -> Totals:
    """No 0 for a notebook that we failed to grade, or that may yet turn out to be theirs."""
    unknown = ("not graded",) if is_settled else ("not graded", "not submitted")
    marks = {lab: [mark for mark in result.marks if mark.lab == lab.stem] for lab in syllabus}
    return {
        lab: None if any(m.status in unknown for m in each) else sum(m.points for m in each)
        for lab, each in marks.items()
    }


def _headings(syllabus: Syllabus) -> list[str]:
    return [f"Lab {lab.number}: {lab.title.replace('`', '')}" for lab in syllabus]


def _canvas(totals: dict[Student, Totals], syllabus: Syllabus) -> Gradebook:
    heading = ["Student", "ID", "SIS User ID", "SIS Login ID", "Section", *_headings(syllabus)]
    possible = ["Points Possible", "", "", "", "", *map(len, syllabus.values())]
    book = Gradebook([heading, possible], "Import it under Grades.")
    # If the roster's ids are not those of the files, one of them could be a classmate's on Canvas.
    agree = all(_person(s).id in ("", id) for s in totals for id in s.ids("Canvas"))
    for student, points in totals.items():
        person, ids = _person(student), _canvas_ids(student, agree)
        if any(ids):
            book.add_if_complete(student, [person.name, *ids, person.section], points)
        else:  # Canvas would go by the name, and take the first who has it
            book.omissions.append(f"{student.name} has no Canvas id, and is not in the gradebook")
    return book


def _moodle_worksheet(totals: dict[Student, Totals], syllabus: Syllabus) -> Gradebook:
    """Moodle skips empty grades and other assignments' rows, so one file serves them all."""
    heading = ["Identifier", "Full name", "Grade", "Maximum Grade", "Last modified (grade)"]
    advice = (
        "Upload it as each assignment's grading worksheet. Its maximum grade must be the file's."
    )
    book = Gradebook([[*heading, *_headings(syllabus)]], advice)
    personal = _personal_folders(list(totals))
    one_group_assignment = len(_group_downloads(list(totals), syllabus)) <= 1
    for student, points in totals.items():
        participants = _participants(student, syllabus, personal, one_group_assignment)
        for number, labs in participants.items():
            known = [total for lab in labs if (total := points[lab]) is not None]
            grade = sum(known) if labs and len(known) == len(labs) else None
            most = sum(len(syllabus[lab]) for lab in labs) or None
            each = [points[lab] if lab in labs else None for lab in syllabus]
            book.rows.append([f"Participant {number}", student.name, grade, most, None, *each])
            if len(labs) > 1:
                book.advice = f"{advice} Some grades add up several labs: --only can choose one."
        book.omissions += [
            f"{student.name} has no Moodle number for lab {lab.number}, which is left out. "
            "Grade that assignment's download alone, with its grading worksheet as --roster."
            for lab in syllabus
            if any(lab.number in bundle.labs for bundle in student.bundles)
            if not any(lab in labs for labs in participants.values())
        ]
    return book


def _moodle_accounts(totals: dict[Student, Totals], syllabus: Syllabus) -> Gradebook:
    column = max(range(3), key=lambda i: sum(bool(_account(student)[i]) for student in totals))
    key = ("Email address", "ID number", "Username")[column]
    book = Gradebook(
        [["Full name", key, *_headings(syllabus)]], f"Import it under Grades, by {key}."
    )
    for student, points in totals.items():
        if account := _account(student)[column]:
            book.add_if_complete(student, [student.name, account], points)
        else:  # Moodle would give this row's marks to the student above
            book.omissions.append(f"{student.name} has no {key}, and is not in the gradebook")
    return book


def gradebook(
    platform: str, results: dict[Student, Result], syllabus: Syllabus, is_settled: bool
) -> Gradebook:
    totals = {student: _totals(each, syllabus, is_settled) for student, each in results.items()}
    if platform == "canvas":
        return _canvas(totals, syllabus)
    write = _moodle_worksheet if _has_participants(list(results)) else _moodle_accounts
    return write(totals, syllabus)
