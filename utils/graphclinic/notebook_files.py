"""The one way to read a notebook."""

import json
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Any

from graphclinic.decoding import decode
from graphclinic.errors import ClinicError

if TYPE_CHECKING:
    from nbformat import NotebookNode

# Scripts and converters leave these keys out, and a mark must not depend on them.
_NOTEBOOK_DEFAULTS = {"metadata": {}, "nbformat": 4, "nbformat_minor": 0}
_CODE_DEFAULTS: dict[str, Any] = {"cell_type": "code", "outputs": [], "execution_count": None}
_IRI_PARSER = "rfc3987_syntax"


class NotANotebook(ValueError):
    """The message is a sentence that says why."""


def _completed(cell: dict[str, Any]) -> dict[str, Any]:
    is_code = cell.get("cell_type", "code") == "code"
    return {"metadata": {}, **(_CODE_DEFAULTS if is_code else {}), **cell}


def _import_nbformat() -> Any:
    """jsonschema would take seconds to load an optional parser for IRIs, which notebooks lack."""
    if "jsonschema" in sys.modules or _IRI_PARSER in sys.modules:
        return import_module("nbformat")
    sys.modules[_IRI_PARSER] = None  # type: ignore[assignment]
    try:
        return import_module("nbformat")
    finally:
        del sys.modules[_IRI_PARSER]


def parse_notebook(text: str) -> "NotebookNode":
    """Cells without a source are left out. The notebook is not held to nbformat's schema."""
    try:
        stored = json.loads(text, strict=False)
    except (ValueError, RecursionError) as error:
        raise NotANotebook(
            f"A notebook is JSON, and this is not, or is cut short: {error}."
        ) from None
    if not isinstance(stored, dict) or not isinstance(stored.get("cells"), list):
        raise NotANotebook("It is JSON, but has no cells.")
    nbformat = _import_nbformat()
    cells = [
        _completed(cell)
        for cell in stored["cells"]
        if isinstance(cell, dict) and isinstance(cell.get("source"), str | list)
    ]
    try:
        return nbformat.v4.to_notebook(_NOTEBOOK_DEFAULTS | stored | {"cells": cells})
    except (AttributeError, TypeError, RecursionError) as error:
        raise NotANotebook(f"A part of it is damaged: {error}.") from None


def read_notebook(path: Path) -> "NotebookNode":
    try:
        return parse_notebook(decode(path.read_bytes()).text)
    except NotANotebook as reason:
        raise ClinicError(f"{path} is not a Jupyter notebook. {reason}") from None


def code_of(notebook: "NotebookNode") -> list[str]:
    return [cell.source for cell in notebook.cells if cell.cell_type == "code"]
