"""The section of a lesson that teaches a fault."""

import json
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from graphclinic.faults.entries import faults

INDEX = Path(__file__).with_name("sections.json")  # written by tools/section_index.py
NO_LESSON = "No lesson covers this fault."


@dataclass(frozen=True)
class Section:
    notebook: str  # its file name
    cell_id: str  # of the cell whose heading opens the section

    @property
    def link(self) -> str:
        """The link that JupyterLab follows to the cell, relative to the folder of the lessons."""
        return f"{self.notebook}#cell-id={self.cell_id}"


@cache
def _read_index(path: Path) -> dict[str, dict[str, str]]:
    return json.loads(path.read_bytes())


def section_of(fault_id: str) -> Section | None:
    """Several lessons may teach a fault. The `lesson` of its entry chooses among them."""
    if fault := faults().get(fault_id):
        for notebook, cell_id in _read_index(INDEX).get(fault_id, {}).items():
            if notebook.startswith(f"{fault.lesson:02d}_"):
                return Section(notebook, cell_id)
    return None
