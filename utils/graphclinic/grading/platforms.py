"""The names that learning platforms give to what students upload."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

from graphclinic.decoding import decode
from graphclinic.grading import names
from graphclinic.grading.inventory import File

_ATTEMPT = "attempt|versuch|poging|intento|tentative|tentativa|tentativo|försök|forsøk"
_NO_DATE = (
    r"(?!20[23]\d(?:[01]\d[0-3]\d_\d{4}(?:\d\d)?|_[01]?\d_[0-3]?\d)[_.]|\d\d?_\d\d?_20[23]\d\b)"
)
_YEAR = r"20[23]\d"
_UPLOAD = r"(?:(?P<upload>[1-9]\d+)_|(?=(?:link|text)\.html$))"
_PATTERNS = [
    ("Moodle", r"(?P<name>.+?)(?:_(?P<id>\d+))?_assignsubmission_(?:[a-z]+_?)?"),
    ("Blackboard", rf"(?P<name>.+?_.+?)_(?i:{_ATTEMPT})_\d{{4}}(?:-\d\d){{5}}_?"),
    ("Brightspace", r"(?P<id>\d+)-\d+ ?- (?P<name>.+?) ?- (?:.+? - )?"),
    ("anonymous", rf"(?:LATE_)?(?P<name>anon_(?:LATE_)?(?P<id>[A-Za-z0-9]{{5}}))_{_UPLOAD}"),
    ("Canvas", r"(?P<name>\D+?)_?(?P<id>\d+)_question_\d+_(?P<upload>\d+)_"),
    ("Canvas", rf"(?P<name>\S*?)_(?:(?i:late)_)?{_NO_DATE}(?P<id>[1-9]\d*)_{_UPLOAD}"),
]


@dataclass(frozen=True)
class Stamp:
    """What a platform put in front of a file's or a folder's own name."""

    platform: str
    name: str
    id: str  # an anonymous id holds for one assignment only; for Moodle's, see moodle.py
    upload: str
    depth: int  # which part of the path has it
    prefix: str
    full_name: str = ""

    def is_receipt(self, file: File) -> bool:
        own_name = file.parts[-1].removeprefix(self.prefix)
        return own_name in (".txt", "link.html", "text.html", "onlinetext.html")


def _stamp(file: File) -> Stamp | None:
    for depth, part in enumerate(file.parts):
        for platform, pattern in _PATTERNS:
            if found := re.match(pattern, part):
                name, fields = found["name"].replace("anon_LATE_", "anon_"), found.groupdict("")
                id, upload = fields.get("id", ""), fields.get("upload", "")
                is_term = re.fullmatch(f"{names.COURSE_CODE}_{_YEAR}", f"{name}_{id}", re.I)
                is_title = names.label(name).names_a_lab or names.is_generic(name)
                if platform == "Canvas" and (is_term or is_title):
                    continue
                return Stamp(platform, name, id, upload, depth, found[0])
    return None


def _typed_numbers(stamps: dict[File, Stamp], platform: str) -> set[File]:
    """Anyone may type two numbers. A platform gives an id one name, and an upload one file."""
    ours = {file: stamp for file, stamp in stamps.items() if stamp.platform == platform}
    holders, contents = defaultdict(set), defaultdict(set)
    for file, stamp in ours.items():
        own_name = file.parts[stamp.depth].removeprefix(stamp.prefix)
        holders[stamp.id, file.parts[: stamp.depth]].add(stamp.name)
        contents[stamp.id, stamp.upload].add(own_name if stamp.upload else "")
        if stamp.upload and file.submission and stamp.depth == len(file.parts) - 1:
            contents[stamp.id, stamp.prefix].add(repr(file.submission.code))
    ids = {stamp.id for stamp in ours.values()}
    typed = {id for (id, _), seen in [*holders.items(), *contents.items()] if len(seen) > 1}
    if len(ids) == 1:
        typed |= {id for id in ids if re.fullmatch(_YEAR, id)}
    return {file for file, stamp in ours.items() if stamp.id in typed}


def _username(head: str) -> str:
    """Blackboard joins the title and the username with `_`, and either may hold more of them.

    Without a receipt, only the part that must be the title is removed. A username has no spaces.
    """
    return re.sub(rf"^(?:.* (?=.*_.))?(?:{names.NUMBERED_LAB}|[^_]*)_", "", head, flags=re.I)


def _with_usernames(stamps: dict[File, Stamp]) -> dict[File, Stamp]:
    blackboard = {file: s for file, s in stamps.items() if s.platform == "Blackboard"}
    people = {stamp.name: (_username(stamp.name), "") for stamp in blackboard.values()}
    for file, stamp in blackboard.items():
        if file.path and file.kind == "plain" and stamp.is_receipt(file):
            first_line = decode(file.path.read_bytes()).text.partition("\n")[0][:500]
            found = re.match(r"[^:]+: *(.+) \((\S+)\)\s*$", first_line)
            if found and stamp.name.endswith(f"_{found[2]}"):
                people[stamp.name] = found[2], found[1]
    return {
        file: replace(stamp, name=username, id=username.casefold(), full_name=full_name)
        for file, stamp in blackboard.items()
        for username, full_name in [people[stamp.name]]
    }


def read_stamps(files: Sequence[File]) -> dict[File, Stamp]:
    stamps = {file: stamp for file in files if (stamp := _stamp(file))}
    for file in _typed_numbers(stamps, "Canvas") | _typed_numbers(stamps, "Brightspace"):
        del stamps[file]
    return stamps | _with_usernames(stamps)
