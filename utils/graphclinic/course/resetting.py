"""Starting a lab again."""

import itertools
from pathlib import Path

from graphclinic.errors import ClinicError
from graphclinic.exercises import progress_store
from graphclinic.exercises.sheets import find_sheet
from graphclinic.paths import STATE_FOLDER, course_root, current_workspace, write_whole

_IF_OPEN = """
If the lab is open in JupyterLab:
  1. Edits that you have not saved are in no backup. To keep them, save the lab now (choose
     Overwrite if you are asked) and run this command again.
  2. Choose File > Reload Notebook from Disk.
  3. Choose Kernel > Restart Kernel: the kernel still holds your old answers."""


def _folder_of(lab: str, name: str) -> Path:
    """The workspace, or the copy of the course made by hand, whose labs/ holds this lab."""
    named = Path(lab)
    if named.is_file():
        if named.name != name or named.absolute().parent.resolve().name != "labs":
            raise ClinicError(f"{lab} is not labs/{name}. Name the lab by its number instead")
        folder = named.absolute().parent.resolve().parent
    elif (workspace := current_workspace()) and workspace.is_dir():
        folder = workspace
    elif copies := [at for at in (Path.cwd(), Path.cwd().parent) if (at / "labs" / name).is_file()]:
        folder = copies[0]
    else:
        raise ClinicError("there is no workspace here. Go to yours; `graphclinic start` makes one")
    if folder.resolve() == course_root():
        raise ClinicError(
            f"{folder / 'labs'} holds the starters themselves, so only git can restore them. "
            "`graphclinic start` makes a workspace to work in"
        )
    return folder


def reset_lab(lab: str) -> str:
    """Back up, restore, forget the lab's verdicts, and say what was done."""
    sheet = find_sheet(lab)
    workspace = _folder_of(lab, f"{sheet.stem}.ipynb")
    path = workspace / "labs" / f"{sheet.stem}.ipynb"
    starter = (course_root() / "labs" / path.name).read_bytes()
    progress = progress_store.location(workspace if (workspace / STATE_FOLDER).is_dir() else None)
    progress_store.read(progress)  # a damaged file stops us before anything has changed
    lines = []
    if path.exists() and (present := path.read_bytes()) != starter:
        names = (workspace / "backups" / f"{sheet.stem}-{n}.ipynb" for n in itertools.count(1))
        backup = next(name for name in names if not name.exists())
        write_whole(backup, present)
        lines.append(f"Your version is kept as {backup}")
    write_whole(path, starter)
    progress_store.reset([task.id for task in sheet.tasks], progress)
    return "\n".join([*lines, f"{path} is the starter again.", _IF_OPEN])
