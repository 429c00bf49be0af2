"""Reads a student's name from a file or folder name that somebody typed.

Only text that cannot be part of a person's name is removed: a numbered lab, a lab's full title, a
copy marker, a numbered version or a date. Ordinary words stay, because "New", "Work" and "My" are
also names.
"""

import re
import unicodedata
from dataclasses import dataclass
from functools import cache, cached_property

from graphclinic.exercises.sheets import sheets

Words = tuple[str, ...]

_GAP = r"[ _.-]*"
_HUMP = r"(?-i:(?<=[a-z])(?=[A-Z]))"
_START, _END = rf"(?:(?<![^\W_])|{_HUMP})", rf"(?:(?![^\W_])|{_HUMP})"
_SEPARATORS = " _-–—.,+"
_ENDING = r"\.ipynb(?![^\W_])|\.(?:zip|json|txt|py|pdf|html?|docx?|rar|7z|tgz|tar(?:\.\w+)?)$"
_TASK = (
    "lab|laboratorio|hw|homework|assignment|exercise|week|worksheet|übung|uebung|aufgabe"
    "|pr[aá]ctica|devoir|лаб|лаба|лабораторная|实验|實驗|作业|作業|課題|과제|실습"
)
# It may follow Chinese text without a gap, but `colab1` holds no lab.
NUMBERED_LAB = rf"(?:(?<![a-zà-ɏа-я])|{_HUMP})(?:{_TASK})[ _#-]?\d\d?(?!\d)"
_COPY_OF = (
    "(?:yet )?(?:another )?copy of|копия блокнота|копія записника|kopia notatnika"
    "|kopie (?:von|van)|c[oó]pia (?:de|di|do)|copie de|kopi a[fv]|kopia av|bản sao của"
    "|עותק של|نسخة من"
).replace(" ", "[ _]")
_COPY = (
    rf"(?:^|(?<= - ))(?:(?:{_COPY_OF})[ _])+|-copy\d+$| - (?:copy|kopie|copie|c[oó]pia|копия)"
    r"(?=(?: \(\d+\))?$)|\(\d\d?\)|的?副本|の?コピー|의[ _]사본"
)
_VERSION = r"v\d\d?|(?:version|attempt|draft|final)[ _-]?\d\d?"
_DATE = r"\d{8}T\d{6}Z(?:-\d+)*|20\d\d-\d\d-\d\d(?:[ _T-]\d\d(?:[-.:]\d\d){1,2})?"

# `label` removes none of the following words. They only help to judge a whole name.
_REMARK = (
    r"(?:lab|solution|answer|notebook|submission)s?|untitled\d*|final|draft|latest|fixed|corrected"
    "|revised|updated|edited|backup|copy|solved|completed?"
)
_GENERIC = (
    rf"{_REMARK}|(?:{_TASK}|test|experiment|helper|note)s?|old|main|scratch|code|project|report"
    "|script|other|extra|data|datasets?|images|img|figures|utils|common|src|venv|starter|template"
    "|instructions|handout|rubric|readme|index|student|name|yourname"
)
_EVERYDAY = "my|mine|new|work|done|first|second|last|late|good|best"
_COLLECTION = (
    rf"(?:{_TASK}|submission|download|upload|notebook)s?|submitted|late|responses|gradebook|class"
    "|classroom|students|archive|files|abgaben|entregas|canvas|moodle|blackboard|colab|workspace"
    r"|graph ?clinic|(?:fall|autumn|spring|summer|winter) ?(?:20)?\d\d"
    r"|(?:section|period|cohort|tutorial) (?:\d+|[a-z])"
)
COURSE_CODE = r"[A-Z]{2,5}[ _-]?\d{3,4}[A-Z]?"


@cache
def _lab() -> str:
    titles = [text for s in sheets() for text in (s.stem, s.title, s.stem.partition("_")[2])]
    phrases = {_GAP.join(parts) for title in titles if len(parts := words(title)) > 1}
    longest_first = "|".join(sorted(phrases, key=lambda phrase: (-len(phrase), phrase)))
    return rf"{NUMBERED_LAB}|{_START}(?:{longest_first}){_END}"


@cache
def words(text: str) -> Words:
    """Splits into lower-case words. Unlike `\\w`, it keeps the vowel signs of Hindi or Thai."""
    text = re.sub(_HUMP, " ", unicodedata.normalize("NFKC", text)).lower()
    text = re.sub("['’]", "", text)
    kept = (c if unicodedata.category(c)[0] in "LMN" else " " for c in text)
    return tuple("".join(kept).split())


def unaccented(text: str) -> str:
    bare = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFD", text.casefold()))
    return unicodedata.normalize("NFC", bare).translate(str.maketrans("øłđı", "oldi"))


@cache
def plain(parts: Words) -> Words:
    return tuple(map(unaccented, parts))


@cache
def spellings(parts: Words) -> set[str]:
    """Returns the name without gaps or accents, with the family name at either end."""
    return {"".join(plain(parts[i:] + parts[:i])) for i in range(len(parts))}


def same_spelling(one: Words, two: Words) -> bool:
    """Whether two names differ only in accents, gaps or the order of their words."""
    return "".join(plain(one)) in spellings(two) or sorted(plain(one)) == sorted(plain(two))


def runs(parts: Words) -> set[Words]:
    return {parts[i:j] for i in range(len(parts)) for j in range(i + 1, len(parts) + 1)}


def is_remark(word: str) -> bool:
    """Whether a word such as `final` or `cs101` describes the file, and not its author."""
    return re.fullmatch(f"{_REMARK}|{COURSE_CODE}", word, re.I) is not None


def is_everyday(parts: Words) -> bool:
    """Whether it may be a name or just a description, as with `My` or `new work`."""
    return all(re.fullmatch(f"{_EVERYDAY}|{_GENERIC}", word) for word in parts) and bool(parts)


def is_generic(text: str) -> bool:
    """Whether any student might give a file this name, as with `final` or `Untitled3`."""
    return all(re.fullmatch(_GENERIC, word) for word in words(text)) and bool(words(text))


def is_collection(text: str) -> bool:
    """Whether a folder of this name holds a class's work, as with `downloads` or `Section A`."""
    return re.fullmatch(_COLLECTION, " ".join(words(text))) is not None


@dataclass(frozen=True)
class Label:
    """The name that a file or folder carries. `lab1_ada (2).ipynb` has the text `ada`."""

    text: str
    names_a_lab: bool = False

    @cached_property
    def key(self) -> Words:
        """Two names are identical if their keys are: case and separators do not count."""
        return words(self.text) or tuple(self.text.split())


def without_ending(name: str) -> str:
    return re.sub(_ENDING, "", name, flags=re.I) or name


@cache
def label(name: str) -> Label:
    stem = without_ending(name)
    pieces = re.split(rf"{_lab()}|{_COPY}|{_START}(?:{_VERSION}|{_DATE}){_END}", stem, flags=re.I)
    if len(pieces) > 1:
        trimmed = (re.sub(r"^[)\]]|[(\[]$", "", piece.strip(_SEPARATORS)) for piece in pieces)
        pieces = [piece.strip(_SEPARATORS) for piece in trimmed if words(piece)]
    return Label(" ".join(pieces), re.search(_lab(), stem, re.I) is not None)
