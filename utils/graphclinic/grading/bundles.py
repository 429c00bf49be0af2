"""Groups the files that share a platform's id, a student's folder or an identical name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from itertools import combinations

from graphclinic.grading import names
from graphclinic.grading.archives import Parts
from graphclinic.grading.inventory import File
from graphclinic.grading.names import Label, Words
from graphclinic.grading.platforms import Stamp

_DOCUMENTS = (".pdf", ".html", ".doc", ".docx", ".py")
_TOO_MANY_COPIES = 4


@dataclass(eq=False)
class Bundle:
    label: Label
    files: list[File]
    origin: str  # "folder", "file", "nobody", "Moodle group", or a platform
    scope: Parts = ()  # the folder that it lies in
    stamp: Stamp | None = None
    doubt: str = ""  # a bundle with a doubt is never joined to another by its name
    labs: set[int] = field(init=False)

    def __post_init__(self) -> None:
        self.labs = {lab.number for file in self.files for lab in file.labs}

    @property
    def name(self) -> str:
        return self.label.text

    @property
    def authors(self) -> set[str]:
        """The accounts that Colab recorded, where only a typed name says whose the files are."""
        typed = self.files if self.origin == "file" else []
        return {file.submission.author for file in typed if file.submission} - {""}


def _stamped(stamps: dict[File, Stamp]) -> list[Bundle]:
    groups = defaultdict(list)
    for file, stamp in stamps.items():
        # Moodle numbers groups and participants separately, so its number alone is not an id.
        name = stamp.name if stamp.platform == "Moodle" else ""
        groups[stamp.platform, stamp.id, name].append(file)
    bundles = []
    for files in groups.values():
        first = max(files, key=lambda file: bool(stamps[file].full_name))
        stamp = stamps[first]
        label = Label(stamp.name or stamp.id)
        bundles.append(Bundle(label, files, stamp.platform, first.parts[: stamp.depth], stamp))
    return bundles


def _one_row_each(files: Sequence[File], problem: str) -> list[Bundle]:
    bundles = []
    for file in files:
        author = file.submission and file.submission.author
        doubt = f"{file.name} {problem}" + (f" ({author} ran it)" if author else "")
        bundles.append(
            Bundle(Label(names.without_ending(file.name)), [file], "nobody", doubt=doubt)
        )
    return bundles


def _is_printout(file: File) -> bool:
    """Whether it is a lab that was exported as a document and sent in the notebook's place."""
    if not names.label(file.parts[-1]).names_a_lab or not file.path:
        return False
    if file.name.lower().endswith(".py"):
        with file.path.open("rb") as script:
            return b"graphclinic" in script.read(2**16)
    return file.name.lower().endswith(_DOCUMENTS)


def _may_be_a_title(files: Sequence[File], is_only_name: bool) -> bool:
    """`X`, `X (1)` and `X (2)` also appear when a whole class keeps the handout's title X."""
    notebooks = [file for file in files if file.labs]
    stems = {re.sub(r" ?\(\d+\)", "", file.parts[-1]) for file in notebooks}
    versions = len({file.submission for file in notebooks})
    return len(stems) == 1 and versions >= (2 if is_only_name else _TOO_MANY_COPIES)


def _other_names(folder: Label, inside: Sequence[Bundle]) -> list[Bundle]:
    """Returns the labs in a folder that carry a name other than the folder's own."""
    return [
        bundle
        for bundle in inside
        if bundle.labs and bundle.origin != "nobody"
        if "".join(folder.key) not in ("".join(run) for run in names.runs(bundle.label.key))
        if not set(bundle.label.key) <= set(folder.key)
    ]


class _Folders:
    """The folders that have one name, and the names that were found inside them."""

    def __init__(self, files: dict[Parts, list[File]], inside: list[Bundle]) -> None:
        self.files, self.inside = files, inside
        self.label = names.label(min(files)[-1])
        self.others = _other_names(self.label, inside)
        self.pairs = [(a, b) for a, b in combinations(self.others, 2) if a.label.key != b.label.key]
        self.names_share_a_lab = any(a.labs & b.labs for a, b in self.pairs)


class _Tree:
    """Works out which level of the folders names the students."""

    def __init__(self, downloads: set[Parts], is_listed: Callable[[Label], bool]) -> None:
        self.downloads, self.is_listed = downloads, is_listed

    def bundles(self, files: Sequence[File], scope: Parts) -> list[Bundle]:
        """Groups `files`, which lie in the folder `scope`. That folder names no student."""
        depth, loose, folders = len(scope), [], defaultdict(list)
        for file in files:
            if len(file.parts) == depth + 1 and file.kind != "folder":
                loose.append(file)
            elif len(file.parts) > depth:
                folders[file.parts[depth]].append(file)
        found = self._files(loose, scope)
        if found and not any(file.is_work for inside in folders.values() for file in inside):
            return found  # the folders beside loose notebooks hold their data
        return found + self._folders(folders, scope, beside_files=bool(found))

    def _files(self, files: list[File], scope: Parts) -> list[Bundle]:
        groups: dict[Words, list[File]] = defaultdict(list)
        for file in files:
            label = names.label(file.parts[-1])
            is_name = not names.is_generic(label.text) or self.is_listed(label)
            groups[label.key if is_name else ()].append(file)
        found = _one_row_each([f for f in groups.pop((), []) if f.is_work], "has no student's name")
        named = [group for group in groups.values() if any(file.is_work for file in group)]
        for group in groups.values():
            if group not in named and not any(map(_is_printout, group)):
                continue
            bundle = Bundle(names.label(group[0].parts[-1]), group, "file", scope)
            work = [file for file in group if file.is_work]
            if len(bundle.authors) > 1:
                found += _one_row_each(work, "shares its name with another Colab account's work")
            elif names.is_everyday(bundle.label.key):
                doubt = f"{bundle.name!r} may be a student's name or an ordinary word"
                found += [replace(bundle, files=[file], doubt=doubt) for file in work or group]
            elif _may_be_a_title(group, len(named) == 1) and not self.is_listed(bundle.label):
                found += _one_row_each(work, "may have a title that several students kept")
            else:
                found.append(bundle)
        return found

    def _folders(
        self, folders: dict[str, list[File]], scope: Parts, beside_files: bool
    ) -> list[Bundle]:
        found: list[Bundle] = []
        # `Spring lab 1` and `Spring lab 2` have one name, so they are judged together.
        named: dict[Words, dict[Parts, list[File]]] = defaultdict(dict)
        for name, files in folders.items():
            label, path = names.label(name), (*scope, name)
            if path in self.downloads or not label.key or names.is_collection(label.text):
                found += self.bundles(files, path)
            elif any(file.is_work for file in files) or not names.is_generic(name):
                named[label.key][path] = files
        groups = [
            _Folders(group, [b for path, files in group.items() for b in self.bundles(files, path)])
            for group in named.values()
        ]
        with_labs = [group for group in groups if any(bundle.labs for bundle in group.inside)]
        among_classes = 2 * sum(group.names_share_a_lab for group in groups) >= len(with_labs)
        for group in groups:
            found += self._owners(group, not beside_files and with_labs == [group], among_classes)
        return found

    def _owners(self, folders: _Folders, is_only: bool, among_classes: bool) -> list[Bundle]:
        """A named folder is one student's, unless it seems to hold several students."""
        is_listed = self.is_listed(folders.label)
        listed = {bundle.label.key for bundle in folders.others if self.is_listed(bundle.label)}
        if len(listed) >= (2 if is_listed else 1):
            return folders.inside
        look_like_people = any(
            is_only or among_classes or (a.label.names_a_lab and b.label.names_a_lab)
            for a, b in folders.pairs
            if len(a.name) > 1 and len(b.name) > 1
        )
        if is_listed or not (folders.names_share_a_lab or look_like_people):
            return [
                Bundle(names.label(path[-1]), files, "folder", path[:-1])
                for path, files in folders.files.items()
            ]
        in_subfolders = all(bundle.origin == "folder" for bundle in folders.others)
        if is_only and (folders.names_share_a_lab or in_subfolders):
            return folders.inside  # a download that was unpacked into a folder of its own
        place = "/".join(min(folders.files))
        doubt = f"{place}/ may hold several students' work, so each name in it has a row"
        return [replace(bundle, doubt=bundle.doubt or doubt) for bundle in folders.inside]


def _as_one_student(bundles: list[Bundle], files: Sequence[File], root: str) -> list[Bundle]:
    """Nameless notebooks share one student's folder if no lab repeats, or in a workspace."""
    work = [file for file in files if file.is_work]
    if not work or any(bundle.origin != "nobody" for bundle in bundles):
        return bundles
    places = {file.parts[:-1] for file in work if file.labs}
    in_workspace = len(places) == 1 and min(places)[-1:] == ("labs",)
    labs = [lab for file in work for lab in file.labs]
    authors = {file.submission.author for file in work if file.submission} - {""}
    if not in_workspace and (len(places) != 1 or len(labs) > len(set(labs)) or len(authors) > 1):
        return bundles
    label = names.label(root)
    is_named = bool(label.key) and not names.is_collection(label.text)
    is_sure = is_named or in_workspace or len(work) == 1
    doubt = "" if is_sure else f"the notebooks in {root} have no names, and count as one student's"
    return [Bundle(label if is_named else Label(root), list(files), "folder", doubt=doubt)]


def find_bundles(
    files: Sequence[File], stamps: dict[File, Stamp], root: str, is_listed: Callable[[Label], bool]
) -> list[Bundle]:
    """A file that is in no bundle is nobody's: a shared helper, an index, the task sheet."""
    downloads = {f.parts[: i + 1] for f, stamp in stamps.items() for i in range(stamp.depth)}
    rest = [file for file in files if file not in stamps]
    found = _stamped(stamps) + _Tree(downloads, is_listed).bundles(rest, ())
    if not found:  # so that a class which sent only PDFs is told so
        printed = [file for file in rest if file.name.lower().endswith(_DOCUMENTS)]
        return [Bundle(Label(names.without_ending(f.name)), [f], "file") for f in printed]
    return _as_one_student(found, files, root)
