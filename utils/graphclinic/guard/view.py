"""A scratch view of the file system: it reads like the real one, and takes all the writes.

The view starts as one link to the root of the file system. A folder is *expanded* by replacing its
link with a real folder that holds links to the entries, and copies of the small files. A linked
file is replaced just before it is written. So large data is never copied, and the cost follows
what the program touches.
"""

import os
import shutil
import stat
import sys
import uuid
from contextlib import suppress
from pathlib import Path

# A child process or a native library writes without warning. It can do so in the part of a folder
# that was expanded and copied beforehand, and these numbers limit that part.
_MOST_ENTRIES = 5000
_SMALL_FILE_BYTES = 2**20
_MOST_SMALL_BYTES = 32 * 2**20
LARGEST_COPY_BYTES = 512 * 2**20


def _entries(folder: str | Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as found:
            return list(found)
    except OSError:  # the program could not list it either
        return []


def _count_entries(folder: str, limit: int) -> int:
    """All the entries below a folder. Counting stops once it has passed `limit`."""
    count, waiting = 0, [folder]
    while waiting:
        with suppress(OSError), os.scandir(waiting.pop()) as found:
            for entry in found:
                count += 1
                if count > limit:
                    return count
                if entry.is_dir(follow_symlinks=False):
                    waiting.append(entry.path)
    return count


def _link(source: str, target: Path) -> bool:
    """Windows lets few users make a symbolic link. A junction or a hard link needs no privilege."""
    is_folder = os.path.isdir(source)
    with suppress(OSError):
        os.symlink(source, target, is_folder)
    if sys.platform == "win32" and not os.path.lexists(target):
        import _winapi

        try:
            if is_folder:
                _winapi.CreateJunction(source, str(target))
            elif os.access(source, os.W_OK):  # a read-only link could not be removed again
                os.link(source, target)
        except OSError:
            # A junction that failed leaves an empty folder, which would hide the real one's files.
            with suppress(OSError):
                target.rmdir()
    return os.path.lexists(target)


class View:
    """The view lies in `folder`. That lies in `scratch`, which may hold other runs' views too."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self._scratch = folder, scratch
        self._anchors: dict[Path, str] = {}  # the real root or drive behind each top folder
        self._entries_left, self._bytes_left = _MOST_ENTRIES, _MOST_SMALL_BYTES

    def of(self, path: str | Path) -> Path:
        """The place of a real path in the view."""
        path = Path(os.path.abspath(path))
        if path.is_relative_to(self.folder):
            return path
        top = self.folder / ("".join(filter(str.isalnum, path.drive)) or "root")
        self._anchors[top] = path.anchor
        if not os.path.lexists(top):
            _link(path.anchor, top)
        return top.joinpath(*path.parts[1:])

    def original(self, path: str | Path) -> Path:
        """The real path that a path in the view stands for. Any other path is returned as it is."""
        path = Path(os.path.abspath(path))
        for top, anchor in self._anchors.items():
            if path.is_relative_to(top):
                return anchor / path.relative_to(top)
        return path

    def prepare(self, folder: str | Path) -> Path:
        """Expand a folder that a program will work in, and return its place in the view."""
        real = Path(os.path.realpath(folder))
        if real.is_relative_to(self.folder):
            return real
        for each in [*reversed(real.parents), real]:
            place = self.of(each)
            if not os.path.lexists(place) or self.is_link(place):
                self._fill(str(each), place, copies=each == real)
        self._expand_small_folders(real, place)
        return place

    def _expand_small_folders(self, real: Path, place: Path) -> None:
        sizes = {
            entry.name: _count_entries(entry.path, self._entries_left)
            for entry in _entries(real)
            if entry.is_dir(follow_symlinks=False)
            and not entry.name.startswith(".")
            and not os.path.ismount(entry.path)
        }
        for name in sorted(sizes, key=sizes.__getitem__):
            if sizes[name] <= self._entries_left:
                self._entries_left -= sizes[name]
                self.expand_all(place / name)

    def is_link(self, path: Path) -> bool:
        """Whether `path` is an entry of the view that shares its contents with a real one."""
        parent = Path(os.path.realpath(path.parent))
        if not parent.is_relative_to(self._scratch) or not os.path.lexists(path):
            return False
        status = os.lstat(path)
        if stat.S_ISREG(status.st_mode):
            return status.st_nlink > 1
        target = Path(os.path.realpath(path))
        leads_elsewhere = path.name != ".." and target != parent / path.name
        return leads_elsewhere and not target.is_relative_to(self.folder)

    def expand(self, path: Path) -> None:
        """Make `path`, and every folder on the way to it, a folder of the view's own."""
        for each in [*reversed(path.parents), path]:
            if each.is_dir() and self.is_link(each):
                self._fill(os.path.realpath(each), each, copies=True)

    def expand_all(self, path: Path) -> None:
        """Expand `path` and the folders below it. As in `os.walk`, the user's links are left."""
        if self.is_link(path):
            source = Path(os.readlink(path))
            if source.is_symlink() or self.folder.is_relative_to(source):
                return
            self._fill(str(source), path, copies=True)
        for entry in _entries(path):
            if entry.is_dir():
                child = Path(entry.path)
                if self.is_link(child) or not entry.is_symlink():
                    self.expand_all(child)

    def detach(self, path: Path, keeps_contents: bool) -> None:
        """Replace a link by a file or folder of the view's own, unless that is a large copy."""
        if not self.is_link(path):
            return
        draft = self.folder / uuid.uuid4().hex
        if path.is_dir():
            self.expand(path)
        elif not path.exists():
            path.unlink()
        elif not keeps_contents:
            draft.touch()
            os.replace(draft, path)
        elif path.stat().st_size <= LARGEST_COPY_BYTES:
            os.replace(shutil.copy2(path, draft), path)

    def detach_tree(self, path: Path) -> None:
        """Empty the linked folders below `path`, which is about to be removed.

        TensorFlow would follow those links, and `shutil.rmtree` refuses to start at one.
        """
        if self.is_link(path):
            if path.is_dir():
                path.unlink()
                path.mkdir()
        elif not path.is_symlink():
            for entry in _entries(path):
                if entry.is_dir():
                    self.detach_tree(Path(entry.path))

    def _fill(self, source: str, target: Path, copies: bool) -> None:
        # It is built at the side, because other threads may be reading through the link.
        draft = self.folder / uuid.uuid4().hex[:8]
        draft.mkdir()
        for entry in _entries(source):
            place = draft / entry.name
            if (copies and self._copy_if_small(entry, place)) or _link(entry.path, place):
                continue
            # This file system has no links.
            if copies and entry.is_dir() and not self.folder.is_relative_to(entry.path):
                self._fill(entry.path, place, copies)
            elif entry.is_file() and (copies or entry.stat().st_size <= _SMALL_FILE_BYTES):
                self._copy_instead_of_link(entry, place, is_needed=copies)
        target.unlink(missing_ok=True)
        draft.rename(target)

    def _copy_if_small(self, entry: os.DirEntry[str], place: Path) -> bool:
        # Source is always copied, or `Path(__file__).resolve()` would lead out of the view.
        is_source = entry.name.endswith(".py")
        if not (is_source or self._bytes_left > 0) or not entry.is_file(follow_symlinks=is_source):
            return False
        with suppress(OSError):
            if (size := entry.stat().st_size) <= _SMALL_FILE_BYTES or is_source:
                self._bytes_left -= max(size, 4096)  # which also limits the number of copies
                shutil.copy2(entry.path, place)
                return True
        return False

    def _copy_instead_of_link(self, entry: os.DirEntry[str], place: Path, is_needed: bool) -> None:
        if entry.stat().st_size <= LARGEST_COPY_BYTES:
            with suppress(OSError):  # the program could not read it either
                shutil.copyfile(entry.path, place)
        elif is_needed:
            raise OSError(
                f"{entry.path} is too large to copy into a scratch folder, and no link to it could "
                "be made. Set TMPDIR to a folder on the same drive, or turn on Windows's "
                "Developer Mode, which allows links."
            )
