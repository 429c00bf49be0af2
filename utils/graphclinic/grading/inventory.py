"""Every file that was handed in, with zip files opened as folders, and what each one is."""

import os
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from graphclinic.errors import ClinicError
from graphclinic.exercises.sheets import Sheet
from graphclinic.grading.archives import Parts, Unopened, Unpacker
from graphclinic.grading.submission import Submission, labs_in, read_submission
from graphclinic.notebook_files import NotANotebook

Kind = Literal["lab", "not a lab", "not a notebook", "unopened", "plain", "folder"]

_LITTER = {"__MACOSX", "__pycache__", "Thumbs.db", "desktop.ini", "site-packages", "node_modules"}
_BESIDE_LABS = {"notebooks", "solutions", "updates", "backups"}
_OTHER_ARCHIVES = (".rar", ".7z", ".tar", ".tar.gz", ".tgz", ".tar.xz", ".tar.bz2")


@dataclass(frozen=True, eq=False)
class File:
    parts: Parts  # where the instructor sees it
    kind: Kind
    path: Path | None = None  # where its bytes are
    problem: str = ""
    submission: Submission | None = None
    labs: tuple[Sheet, ...] = ()

    @property
    def name(self) -> str:
        return "/".join(self.parts)

    @property
    def is_work(self) -> bool:
        """Whether it is, or may have been meant as, somebody's notebook."""
        return self.kind not in ("plain", "folder")


def legible(name: str) -> str:
    """macOS spells accents its own way, and a name may not be UTF-8 at all."""
    text = name.encode("utf-8", "backslashreplace").decode()
    text = "".join(" " if unicodedata.category(c) == "Cc" else c for c in text)
    return unicodedata.normalize("NFC", text)


def _is_litter(name: str) -> bool:
    return name.startswith((".", "~$")) or name in _LITTER


def _is_zip(name: str, path: Path) -> bool:
    """Models, arrays and Word files are zip files too, but hold nobody's notebook."""
    if name.lower().endswith(".ipynb"):
        with path.open("rb") as file:
            return file.read(4) == b"PK\3\4"
    return name.lower().endswith(".zip")


class _Search:
    def __init__(self, scratch: Path, is_ours: Callable[[Path], bool]) -> None:
        self.unpacker, self.is_ours = Unpacker(scratch, _is_litter), is_ours

    def folder(self, folder: Path, parts: Parts, root: Path) -> Iterator[File]:
        try:
            entries = sorted(folder.iterdir())
        except OSError as error:
            yield File(parts, "unopened", problem=f"It cannot be read: {error.strerror}.")
            return
        if parts:
            yield File(parts, "folder")
        for entry in entries:
            if _is_litter(entry.name) or self.is_ours(entry):
                continue
            place, target = (*parts, legible(entry.name)), Path(os.path.realpath(entry))
            if not target.is_relative_to(root) or (entry.is_symlink() and entry.is_dir()):
                problem = "It is a link to a folder, or to something outside the class's folder."
                matters = entry.is_dir() or entry.suffix in (".ipynb", ".zip")
                yield File(place, "unopened" if matters else "plain", problem=problem)
            elif entry.is_dir():
                yield from self.folder(entry, place, root)
            else:
                yield from self.file(entry, place, depth=0)

    def archive(self, path: Path, parts: Parts, depth: int) -> Iterator[File]:
        for inner, copy in self.unpacker.unpack(path, depth):
            place = (*parts, *map(legible, inner))
            yield from self.file(copy, place, depth + 1) if copy else [File(place, "folder")]

    def file(self, path: Path, parts: Parts, depth: int) -> Iterator[File]:
        name = parts[-1].lower()
        try:
            if name.endswith(_OTHER_ARCHIVES):
                raise Unopened("Of archives, only zip files are opened.")
            if path.is_file() and _is_zip(name, path):
                yield from [File(parts, "folder"), *self.archive(path, parts, depth)]
                return
            submission = read_submission(path)
        except Unopened as reason:
            yield File(parts, "unopened", problem=str(reason))
        except OSError as error:
            yield File(parts, "unopened", problem=f"It cannot be read: {error.strerror}.")
        except NotANotebook as reason:
            kind: Kind = "not a notebook" if name.endswith(".ipynb") else "plain"
            yield File(parts, kind, path, str(reason))
        else:
            if labs := tuple(labs_in(submission)):
                yield File(parts, "lab", path, "", submission, labs)
            else:
                yield File(parts, "not a lab", path, "It holds no exercise of the course.")

    def source(self, source: Path, parts: Parts) -> Iterator[File]:
        if source.is_dir():
            yield from self.folder(source, parts, source.resolve())
        elif not source.exists():
            raise ClinicError(f"{source} does not exist")
        elif source.suffix.lower() == ".ipynb":
            yield from self.file(source, (legible(source.name),), depth=0)
        elif source.suffix.lower() != ".zip":
            raise ClinicError(f"{source} is not a folder, a zip file or a notebook")
        else:
            try:
                yield from self.archive(source, parts, depth=0)
            except Unopened as reason:
                raise ClinicError(f"{source} was not opened. {reason}") from None


def _without_course_files(files: list[File]) -> list[File]:
    """In a whole workspace, the course's own solutions are not the student's work."""
    workspaces = {f.parts[:-2] for f in files if f.is_work and f.parts[-2:-1] == ("labs",)}

    def is_beside_labs(parts: Parts) -> bool:
        return any(p in _BESIDE_LABS and parts[:i] in workspaces for i, p in enumerate(parts))

    return [file for file in files if not is_beside_labs(file.parts)]


def take_inventory(
    sources: Sequence[Path], scratch: Path, is_ours: Callable[[Path], bool] = lambda path: False
) -> list[File]:
    """`scratch` gets what the zip files hold. `is_ours` tells results from submissions."""
    search = _Search(scratch, is_ours)
    resolved = list(dict.fromkeys(source.resolve() for source in sources))
    files: list[File] = []
    for source in sources:
        place = source.resolve()
        # Several sources are like several folders in one, named by as much as tells them apart.
        others = [other.parts for other in resolved if other != place]
        length = 1 if others else 0
        while any(other[-length:] == place.parts[-length:] for other in others):
            length += 1
        files += search.source(source, tuple(map(legible, place.parts[-length:] if length else ())))
    return sorted(_without_course_files(files), key=lambda file: file.parts)
