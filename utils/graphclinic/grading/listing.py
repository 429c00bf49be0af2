"""What the terminal says of a class before anything is run."""

from collections import Counter
from collections.abc import Iterator

from graphclinic.grading.classroom import strays
from graphclinic.grading.students import Class, Student

_HOW_TO_SETTLE = (
    "Nothing is joined on a guess. To settle whose work is whose, give --roster FILE.csv with a "
    "`name` column.\nWhere a name is not enough, add the student's files or folder in a `files` "
    "column, separated by `;`.\n--list shows the paths and the result, and runs nothing."
)


def who_was_found(found: Class) -> Iterator[str]:
    for student in found.students:
        yield student.name if student.files else f"{student.name}: nothing handed in"
        for file in student.files:
            labs = ", ".join(f"lab {lab.number}" for lab in file.labs)
            yield f"    {file.name}: {labs or (file.kind if file.is_work else 'not graded itself')}"
    if found.unowned:
        yield f"Nobody's: {', '.join(file.name for file in found.unowned)}"


def _repeats(student: Student) -> Iterator[str]:
    for number, count in sorted(
        Counter(lab.number for f in student.files for lab in f.labs).items()
    ):
        if count > 1:
            yield f"{student.name} has {count} notebooks for lab {number}. The best counts."


def remarks(found: Class) -> Iterator[str]:
    for student in found.students:
        yield from _repeats(student)
        if student.files and not any(file.labs for file in student.files):
            sent = ", ".join(file.name for file in student.files)
            yield f"{student.name} handed in no lab, only {sent}."
        yield from (f"{m.exercise}: {m.status}. {m.feedback}" for m in strays(student, found))


def open_questions(found: Class) -> Iterator[str]:
    if found.doubts:
        yield "The names leave this open:"
        yield from (f"  - {doubt}" for doubt in found.doubts)
        yield _HOW_TO_SETTLE
    if found.unopened:
        yield "These may hold work that is not in the marks. Unpack or copy them by hand:"
        yield from (f"  - {file.name}: {file.problem}" for file in found.unopened)
