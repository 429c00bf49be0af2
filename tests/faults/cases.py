"""Reading the cases.toml of every fault. docs/catalogue.md describes the tables."""

import tomllib
from pathlib import Path

from graphclinic.faults import faults

# Every program of a cases.toml runs after `HEAD` of tests/programs/conftest.py, and after this.
PREAMBLE = Path(__file__).with_name("preamble.txt").read_text(encoding="utf-8")
_PATHS = {fault.id: fault.folder / "cases.toml" for fault in faults().values()}
CASES = {
    name: tomllib.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
    for name, path in _PATHS.items()
}


def tables(name):
    """The table of that name, by the id of each fault that has one."""
    return {fault: cases[name] for fault, cases in CASES.items() if name in cases}
