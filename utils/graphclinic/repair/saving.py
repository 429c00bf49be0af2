"""Writing a patch into the user's files: all of it or none, with the old files kept."""

import itertools
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from graphclinic.errors import ClinicError
from graphclinic.paths import write_whole


def _backup_of(path: Path) -> Path:
    names = (f"{path.name}.orig.{n}" if n else f"{path.name}.orig" for n in itertools.count())
    return next(each for each in map(path.with_name, names) if not os.path.lexists(each))


def save(contents: Mapping[Path, bytes], as_read: Mapping[Path, bytes]) -> list[Path]:
    """Gives the backups."""
    for path, content in as_read.items():
        if not path.is_file() or path.read_bytes() != content:
            raise ClinicError(f"{path} changed while fix was running, so nothing was written")
    for path in contents:
        if not (os.access(path, os.W_OK) and path.stat().st_mode & 0o222):
            raise ClinicError(f"{path} is read-only, so nothing was written")
    backups: dict[Path, Path] = {}
    try:
        for path, content in contents.items():
            real = path.resolve()  # a link stays a link
            backups[real] = Path(shutil.copy2(real, _backup_of(real)))
            write_whole(real, content)
    except BaseException:
        for real, backup in backups.items():
            os.replace(backup, real)
        raise
    return list(backups.values())
