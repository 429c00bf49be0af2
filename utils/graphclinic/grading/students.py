"""Who handed in which files, and where the names leave that open."""

import re
import string
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from itertools import combinations

from graphclinic.errors import ClinicError
from graphclinic.grading import moodle, names
from graphclinic.grading.bundles import Bundle, find_bundles
from graphclinic.grading.inventory import File, legible
from graphclinic.grading.matching import people_called, people_for, resembles
from graphclinic.grading.names import Label
from graphclinic.grading.platforms import Stamp, read_stamps
from graphclinic.grading.roster import PARTICIPANT, Person, Roster


@dataclass(eq=False)
class Student:
    name: str
    bundles: list[Bundle]
    person: Person | None = None

    @property
    def files(self) -> list[File]:
        return [file for b in self.bundles for file in b.files if file.kind != "folder"]

    @property
    def labs(self) -> set[int]:
        return {lab for bundle in self.bundles for lab in bundle.labs}

    def ids(self, platform: str) -> list[str]:
        return [b.stamp.id for b in self.bundles if b.stamp and b.origin == platform]


@dataclass
class Class:
    students: list[Student]
    stamps: dict[File, Stamp]
    unowned: list[File]
    doubts: list[str]

    @property
    def unopened(self) -> list[File]:
        return [f for student in self.students for f in student.files if f.kind == "unopened"]

    @property
    def is_settled(self) -> bool:
        return not self.doubts and not self.unopened


def _is_anonymous(bundle: Bundle) -> bool:
    is_blind = bundle.origin == "Moodle" and re.fullmatch(PARTICIPANT, bundle.name, re.I)
    return bundle.origin == "anonymous" or bool(is_blind)


def _are_two_people(a: Bundle, b: Bundle) -> bool:
    """Whether a platform says so. Moodle gives a person a new number for each assignment."""
    if not (a.stamp and b.stamp) or a.origin != b.origin or a.stamp.id == b.stamp.id:
        return False
    if a.origin in ("Moodle", "anonymous"):
        return a.scope == b.scope and bool(a.labs & b.labs or not a.labs or not b.labs)
    return True


def _may_be_namesakes(a: Bundle, b: Bundle) -> bool:
    """Whether anything suggests that two bundles with an identical name are two people's."""
    in_one_download = bool(a.stamp and b.stamp) and (a.origin, a.scope) == (b.origin, b.scope)
    if _are_two_people(a, b) or in_one_download or len(a.authors | b.authors) > 1:
        return True
    # A zip file and its unpacked copy hold the same labs, but they also hold the same files.
    one, two = ({(f.parts[-1], f.submission) for f in x.files if f.labs} for x in (a, b))
    return bool(a.labs & b.labs) and not (one == two and a.name == b.name and not a.stamp)


def _by_name(bundles: Sequence[Bundle]) -> list[Student]:
    """Joins the bundles that have an identical name, unless they may be namesakes."""
    groups: dict[object, list[Bundle]] = defaultdict(list)
    for bundle in bundles:
        groups[bundle if bundle.doubt or _is_anonymous(bundle) else bundle.label.key].append(bundle)
    students = []
    for group in groups.values():
        if any(_may_be_namesakes(a, b) for a, b in combinations(group, 2)):
            students += [Student(bundle.name, [bundle]) for bundle in group]
        else:
            students.append(Student(group[0].name, group))
    return students


def _assigned(files: Sequence[File], roster: Roster) -> dict[File, Person]:
    """By the roster's `files` column, which has the last word. The longest path decides."""
    claims: dict[File, tuple[int, Person]] = {}
    for person in roster.people:
        for entry in person.files:
            parts = tuple(filter(None, legible(entry).replace("\\", "/").split("/")))
            whole = [file for file in files if file.parts[: len(parts)] == parts]
            found = whole or [
                file
                for file in files
                if any(file.parts[i : i + len(parts)] == parts for i in range(len(file.parts)))
            ]
            if not found:
                raise ClinicError(
                    f"the roster gives {person.name} {entry!r}, which was not handed in. "
                    "--list without --roster shows the paths"
                )
            for file in found:
                length, holder = claims.setdefault(file, (len(parts), person))
                if length == len(parts) and holder is not person:
                    raise ClinicError(
                        f"the roster gives {file.name} to both {holder.name} and {person.name}"
                    )
                if length < len(parts):
                    claims[file] = len(parts), person
    return {file: person for file, (_, person) in claims.items()}


def _why_unmatched(bundle: Bundle, fits: Sequence[Person], roster: Roster) -> str:
    if bundle.doubt:
        return bundle.doubt
    if fits := fits or [person for person in roster.people if resembles(bundle, person)]:
        return f"{_place(bundle)} may be {' or '.join(map(_described, fits[:5]))}"
    if bundle.origin == "Moodle":
        return (
            f"{_place(bundle)} fits no person or group on the roster. If it is a group's work, "
            "the roster needs a column `group` that names each student's group"
        )
    return f"{_place(bundle)} is not on the roster"


def _by_roster(
    bundles: Sequence[Bundle], files: Sequence[File], roster: Roster
) -> tuple[list[Student], list[str]]:
    students = {person: Student(person.name, [], person) for person in roster.people}
    assigned, groups = _assigned(files, roster), moodle.group_members(bundles, roster)
    matched, strangers, doubts = defaultdict(list), [], []
    for bundle in bundles:
        shares: dict[Person | None, list[File]] = defaultdict(list)
        for file in bundle.files:
            shares[assigned.get(file)].append(file)
        for owner, share in shares.items():
            part = replace(bundle, files=share)
            if groups.get(bundle):
                part.origin = "Moodle group"
            if owner:
                students[owner].bundles.append(part)
            elif len(shares) > 1 and not any(file.is_work for file in share):
                continue
            elif groups.get(bundle):
                for member in groups[bundle]:
                    students[member].bundles.append(part)
            elif bundle in groups:
                strangers.append(part)
                doubts.append(
                    f"{_place(part)} has a group's name, but a person or another group has it "
                    "too. Grade each assignment's download with its own grading worksheet"
                )
            elif len(fits := people_for(bundle, roster)) == 1:
                matched[fits[0]].append(part)
            else:
                strangers.append(part)
                doubts.append(_why_unmatched(part, fits, roster))
    for person, found in matched.items():
        if any(_are_two_people(a, b) for a, b in combinations(found, 2)):
            doubts.append(f"{' and '.join(map(_place, found))} each fit {_described(person)}")
            own = [b for b in found if b.stamp and b.stamp.id in (person.id, person.participant)]
            strangers += [bundle for bundle in found if bundle not in own]
            found = own
        students[person].bundles += found
    return [*students.values(), *_by_name(strangers)], doubts


def _described(person: Person) -> str:
    mark = person.id or person.number or person.login or person.email or person.participant
    return f"{person.name} ({mark})" if mark and mark != person.name else person.name


def _place(bundle: Bundle) -> str:
    return max(bundle.files, key=lambda file: (bool(file.labs), file.is_work)).name


def _drop_course_code(students: Sequence[Student]) -> None:
    """Shortens `CS101 ada` and `CS101 bob`. A code that everyone has is not anyone's name."""
    typed = [s for s in students if s.bundles[0].origin in ("file", "folder")]
    found = [re.fullmatch(rf"({names.COURSE_CODE})[ _-]+(.+)", s.name, re.I) for s in typed]
    codes = {match[1].casefold() if match else "" for match in found}
    if len(codes) == 1 and len({student.name for student in typed}) > 1:
        for student, match in zip(typed, found, strict=True):
            student.name = match[2] if match else student.name


def _name_apart(students: Sequence[Student]) -> None:
    """Namesakes get an id or a place in brackets, since a row's name is all that the CSV has."""
    counts = Counter(student.name.casefold() for student in students)
    taken = {name for name, count in counts.items() if count == 1}
    for student in students:
        if counts[student.name.casefold()] == 1:
            continue
        if student.person:
            name = _described(student.person)
        else:
            first = student.bundles[0]
            depth = len(first.scope) + (first.origin == "folder")
            place = "/".join(first.files[0].parts[:depth])
            mark = first.stamp.id if first.stamp else place
            name = student.name if mark in ("", student.name) else f"{student.name} ({mark})"
        student.name, copies = name, 1
        while student.name.casefold() in taken:
            copies += 1
            student.name = f"{name} #{copies}"
        taken.add(student.name.casefold())


def _may_be_one_person(one: Student, two: Student) -> bool:
    """Decides only whether to ask the instructor. Similar names are never joined."""
    a, b = one.bundles[0], two.bundles[0]
    if "nobody" in (a.origin, b.origin):
        return False
    # If one person's work was split over two rows, the rows usually have different labs.
    other_labs = bool(one.labs and two.labs) and not one.labs & two.labs
    if a.stamp and b.stamp and a.origin == b.origin:
        if a.origin == "Blackboard" and not (a.stamp.full_name and b.stamp.full_name):
            # Without a receipt, a part of the title may have been taken for the username.
            return other_labs and (a.name.endswith(f"_{b.name}") or b.name.endswith(f"_{a.name}"))
        same_name = a.origin == "Moodle" and a.label.key == b.label.key and not _is_anonymous(a)
        return same_name and (other_labs or a.scope != b.scope)
    if names.same_spelling(a.label.key, b.label.key) or names.same_spelling(
        b.label.key, a.label.key
    ):
        return True
    first, second = (set(names.plain(names.words(student.name))) for student in (one, two))
    short, long = sorted(("".join(names.plain(x.label.key)) for x in (a, b)), key=len)
    is_numbered = short.isalpha() and re.fullmatch(rf"{short}\d\d?", long) is not None
    is_longer = is_numbered or (bool(first and second) and (first < second or second < first))
    if not other_labs:
        return is_longer and "file" in (a.origin, b.origin)
    short, long = short.rstrip(string.digits), long.rstrip(string.digits)
    is_typo = (short + long).isalpha() and SequenceMatcher(None, short, long).ratio() > 0.8
    return is_typo or bool(first & second)


def find_class(files: Sequence[File], root: str, roster: Roster | None = None) -> Class:
    """`root` names the student if all of it turns out to be one student's folder."""

    def is_listed(label: Label) -> bool:
        return roster is not None and bool(people_called(label, roster.people))

    stamps = read_stamps(files)
    bundles = find_bundles(files, stamps, root, is_listed)
    if not bundles:
        raise ClinicError(f"there are no submissions in {root}")
    if roster:
        students, doubts = _by_roster(bundles, files, roster)
        _name_apart(students)
    else:
        students = _by_name(bundles)
        _drop_course_code(students)
        similar = [pair for pair in combinations(students, 2) if _may_be_one_person(*pair)]
        _name_apart(students)
        doubts = [bundle.doubt for bundle in bundles if bundle.doubt]
        doubts += [
            f"{a.name} and {b.name} may be one person, and have a row each" for a, b in similar
        ]
        if len({frozenset(b.labs) for b in bundles if b.labs and _is_anonymous(b)}) > 1:
            doubts.append("anonymous ids differ for each assignment, so each has a row")
    owned = {file for student in students for file in student.files}
    unowned = [file for file in files if file not in owned and file.kind != "folder"]
    doubts += [f"{file.name} belongs to nobody" for file in unowned if file.is_work]
    students.sort(key=lambda student: (student.name.casefold(), student.name))
    return Class(students, stamps, unowned, list(dict.fromkeys(doubts)))
