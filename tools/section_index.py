"""Index the sections that teach each fault: `python -m tools.section_index`.

The package reads the index and not the lessons, because a Colab export has no lesson files.
"""

import json
from collections import defaultdict
from pathlib import Path

from nbformat import NotebookNode

from graphclinic.faults.sections import INDEX
from graphclinic.paths import write_whole
from tools.lesson_sources import source_cells

_LONGEST_CELL_ID = 64  # the notebook format allows no more


def teaching_cell_id(cell: NotebookNode) -> str:
    """The id of a cell that has `teaches` in its metadata. Links lead to this id."""
    return f"teaches-{cell.metadata['teaches'][0]}"[:_LONGEST_CELL_ID]


def index_path(root: Path) -> Path:
    return root / "utils" / "graphclinic" / "faults" / INDEX.name


def index_text(root: Path) -> str:
    """For each fault id, the notebooks that teach the fault and the id of the cell in each.

    It is read from the sources, so that it can be written before the lessons run. Their stored
    outputs contain links that come from it.
    """
    index: dict[str, dict[str, str]] = defaultdict(dict)
    for source in sorted((root / "notebooks" / "src").glob("[0-9][0-9]_*.py")):
        for cell in source_cells(source):
            for fault_id in cell.metadata.get("teaches", []):
                index[fault_id].setdefault(f"{source.stem}.ipynb", teaching_cell_id(cell))
    return json.dumps(index, indent=1, sort_keys=True) + "\n"


def write_index(root: Path) -> None:
    write_whole(index_path(root), index_text(root).encode())


if __name__ == "__main__":
    write_index(Path(__file__).resolve().parents[1])
