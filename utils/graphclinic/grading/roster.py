"""The instructor's list of the class, as a spreadsheet, Canvas, Moodle or Blackboard saves it."""

import csv
import io
import re
import unicodedata
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from graphclinic.decoding import Decoded, decode
from graphclinic.errors import ClinicError
from graphclinic.grading import names

_LARGEST = 20 * 2**20
# Moodle's word for a participant, which it writes before the number in a grading worksheet.
PARTICIPANT = (
    "participante?|teilnehmer(?:/?in)?|deelnemer|deltagare|partecipante|partaidea|участник"
)
# Headings in lower case, without gaps or accents.
_HEADINGS = {
    "name": "name|student|students|studentname|fullname|vollstandigername|nombrecompleto"
    "|nomcomplet|nomecompleto|volledigenaam|naam|姓名|氏名|이름|фио|полноеимя",
    "first": "first|firstname|givenname|forename|vorname|prenom|nombre|nome|voornaam|имя",
    "last": "last|lastname|surname|familyname|nachname|nom|nomdefamille|apellidos?|cognome"
    "|sobrenome|achternaam|фамилия",
    "id": "id|canvasid|canvasuserid|userid|identifier|identifiant|identificador"
    "|identificativo|идентификатор",
    "number": "sisuserid|sisid|idnumber|studentid|studentnumber|studentno|orgdefinedid"
    "|matrikelnummer|idnummer|numerodeid|numerodidentification|学号",
    "login": "sisloginid|loginid|login|username|netid|anmeldename|benutzername",
    "email": "email|emailaddress|mail|emailadresse|direcciondecorreo|correo|adressedecourriel",
    "section": "section",
    "group": "group|team|gruppe|grupo|groupe|gruppo|groep|grupp?|skupina|nhom|групп[аы]|群組",
    "groups": "groups|gruppen|grupos|groupes",
    "files": "files?|folders?|filenames?|paths?",
}
_IDS = ("id", "number", "login", "email")
_SAVE_AS_UNICODE = 'Save it as "CSV UTF-8"'
# What Windows-1252 makes of a name in another code page: a symbol, a run of accents, or an
# accented capital after a small letter.
_NOT_WESTERN = re.compile(r"[^\w -~‘’“”´–·]|[¹²³¼½¾]|[^ -~]{4}|[a-z][À-ÞŠŒŽŸ][a-z]*\b")
_NOT_A_STUDENT = re.compile(r"points possible|student, test|test student|(grand )?totals?:?", re.I)


@dataclass(frozen=True, eq=False)
class Person:
    name: str = ""
    id: str = ""  # Canvas's own, in its export
    number: str = ""  # the institution's
    login: str = ""
    email: str = ""
    section: str = ""
    participant: str = ""  # Moodle's number, in the grading worksheet of one assignment
    groups: tuple[str, ...] = ()
    files: tuple[str, ...] = ()

    @cached_property
    def identifiers(self) -> set[tuple[str, ...]]:
        known = (self.id, self.number, self.login, self.email)
        forms = {form for text in known for form in (text, text.partition("@")[0])}
        return {names.words(form.lstrip("0")) for form in forms} - {()}

    @cached_property
    def words(self) -> tuple[str, ...]:
        return names.words(self.name)


@dataclass(frozen=True)
class Roster:
    people: tuple[Person, ...] = ()
    from_canvas: bool = False
    warning: str = ""


def _decoded(path: Path) -> Decoded:
    if not path.is_file():
        raise ClinicError(f"the roster {path} is not a file")
    if path.stat().st_size > _LARGEST:
        raise ClinicError(f"the roster {path} is larger than {_LARGEST // 2**20} MB")
    content = path.read_bytes()
    if content.startswith((b"PK\3\4", b"\xd0\xcf\x11\xe0")):
        raise ClinicError(f"the roster {path} is not CSV text. {_SAVE_AS_UNICODE}")
    return decode(content)


def _columns(row: list[str]) -> dict[str, int]:
    columns: dict[str, int] = {}
    for index, cell in enumerate(row):
        heading = names.unaccented("".join(names.words(cell)))
        for column, pattern in _HEADINGS.items():
            if re.fullmatch(names.unaccented(pattern), heading):
                columns.setdefault(column, index)
    return columns


def _table(path: Path, text: str) -> tuple[list[str], list[tuple[int, list[str]]]]:
    """The heading row, wherever it stands, and the numbered rows under it."""
    readings, damage = [], ""
    for delimiter in ",;\t|":
        reader = csv.reader(
            io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True
        )
        try:
            rows = [(reader.line_num, row) for row in reader if any(map(str.strip, row))]
        except csv.Error as error:
            damage = f" ({error})"
            continue
        for index, (_, row) in enumerate(rows[:20]):
            readings.append((len(_columns(row)), row, rows[index + 1 :]))
    known, heading, rows = max(readings, key=lambda reading: reading[0], default=(0, [], []))
    if not known:
        raise ClinicError(
            f"the roster {path} has no row of headings{damage}. It needs a column `name`, or "
            "`first name` and `last name`, and may have `id`, `username`, `email` and `files`. "
            f"{_SAVE_AS_UNICODE} if it has these in another alphabet"
        )
    return heading, rows


def _identifier(value: str, where: str) -> str:
    value = re.sub(r"""^(?:="(.*)"|['#](.*))$""", r"\1\2", value)
    if re.fullmatch(r"\d([.,]\d+)?E\+\d+", value, re.I):
        raise ClinicError(f"{where}: a spreadsheet has rounded the id {value}. Export it again")
    if re.fullmatch(r"\d{1,3}([., '’]\d{3})+([.,]00?)?|\d+[.,]00?", value):
        return re.sub(r"[.,]00?$|\D", "", value)
    return "" if value.casefold() in ("-", "n/a", "na", "#n/a", "null", "none") else value


def _person(cells: dict[str, str], where: str) -> Person:
    first, last = cells.get("first", ""), cells.get("last", "")
    name = cells.get("name", "")
    if first and name and not last and not set(names.words(first)) <= set(names.words(name)):
        name = f"{first} {name}"  # beside a first name, "Name" is the family name
    ids = {key: _identifier(cells.get(key, ""), where) for key in _IDS}
    if found := re.fullmatch(rf"(?:{PARTICIPANT}) ?(\d+)", ids["id"], re.I):
        ids |= {"id": "", "participant": found[1]}
    # A worksheet names one group, which may hold a comma. A list of participants names them all.
    groups = [cells.get("group", ""), *cells.get("groups", "").split(", ")]
    return Person(
        name=name or f"{first} {last}".strip() or next(filter(None, ids.values()), ""),
        section=cells.get("section", ""),
        groups=tuple(dict.fromkeys(filter(None, groups))),
        files=tuple(filter(None, map(str.strip, re.split("[;|]", cells.get("files", ""))))),
        **ids,
    )


def read_roster(path: Path) -> Roster:
    decoded = _decoded(path)
    # Accents must have the same form as in the file names, which `legible` composes.
    heading, rows = _table(path, unicodedata.normalize("NFC", decoded.text.lstrip("\ufeff")))
    columns = _columns(heading)
    people: dict[tuple[str, ...], Person] = {}
    holders: dict[tuple[str, str], Person] = {}
    for line, row in rows:
        where = f"{path}, line {line}"
        if len(heading) == 1:
            row = [", ".join(filter(None, row))]  # Smith, Ada
        if any(map(str.strip, row[len(heading) :])):
            raise ClinicError(f"{where} has more cells than there are headings. Quote its commas")
        if any(re.search(r"[\r\n].*[,;\t]", row[i]) for i in columns.values() if i < len(row)):
            raise ClinicError(f"{where}: a cell runs on from a line above. Close its quotes")
        cells = {key: " ".join(row[i].split()) for key, i in columns.items() if i < len(row)}
        person = _person(cells, where)
        if not person.name and person.files:
            raise ClinicError(f"{where} has files but no student")
        if not person.words or _NOT_A_STUDENT.fullmatch(person.name) or _columns(row) == columns:
            continue
        if not decoded.is_unicode and _NOT_WESTERN.search(person.name):
            raise ClinicError(
                f"{where} is neither Unicode nor Windows-1252, in which its name would be "
                f"{person.name}. {_SAVE_AS_UNICODE}"
            )
        ids = {key: getattr(person, key) for key in (*_IDS, "participant")}
        for key, value in ids.items():
            if value and (holder := holders.setdefault((key, value), person)).words != person.words:
                raise ClinicError(f"{where}: {person.name} has {value}, and so has {holder.name}")
        # Nothing but an id tells namesakes apart, so rows that agree in all of them are one person.
        same = (*person.words, *ids.values())
        if earlier := people.get(same):
            groups = tuple(dict.fromkeys(earlier.groups + person.groups))
            person = replace(earlier, groups=groups, files=earlier.files + person.files)
        people[same] = person
    if not people:
        raise ClinicError(f"the roster {path} lists nobody")
    start = ",".join(cell.strip().casefold() for cell in heading if cell.strip())
    from_canvas = start.startswith(
        ("student,id,sis", "student,id,section", "lastname,firstname,id,")
    )
    warning = ""
    accented = [person.name for person in people.values() if not person.name.isascii()]
    if accented and not decoded.is_unicode:  # the Czech Dvořák would pass as Dvoøák
        warning = (
            f"The roster {path} is not Unicode, and was read as Windows-1252. "
            f"{_SAVE_AS_UNICODE} if any of these names is wrong: {'; '.join(accented)}"
        )
    return Roster(tuple(people.values()), from_canvas and "section" in columns, warning)
