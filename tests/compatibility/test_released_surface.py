"""All that the first release offered is still there. surface.py recorded it in released.json."""

import json
from pathlib import Path

import pytest

from graphclinic import errors
from tests.compatibility import surface

RELEASED = json.loads(Path(__file__).with_name("released.json").read_bytes())
# The limit now starts at those 60 seconds, and grows with the function.
WIDENED = {("graphclinic.diagnose_calls", "keyword_only timeout=None"): "keyword_only timeout=60"}
# The released reference says that the modules of the results are internal.
MOVED = {
    "graphclinic.catalogue.explaining.": "graphclinic.report.explanation.",
    "graphclinic.diagnosis.report.Finding": "graphclinic.report.findings.Finding",
    "graphclinic.diagnosis.report.": "graphclinic.report.diagnosis.",
}
# Only the driver that 0.1.0 exported used these. CHANGELOG.md has the upgrade step.
REMOVED = {"graphclinic.course.files.course_notebooks", "graphclinic.course.files.course_root"}
_TAKES_IN = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}  # by argparse's `nargs`


def breaks(released, present):
    """The parameters that keep a call written for the release from working as it did."""
    in_order = [each for each in released if each.startswith("positional")]
    moved = [old for old, new in zip(in_order, [*present, *[""] * 20], strict=False) if old != new]
    needed = [each for each in present if "=" not in each and not each.startswith("var_")]
    lost = [each for each in released if each not in present]
    return sorted({*moved, *lost, *(each for each in needed if each not in released)})


def test_breaks_are_seen():
    a, b = "positional_or_keyword a", "positional_or_keyword b=1"
    assert not breaks([a, b], [a, b, "keyword_only c=2"])
    assert breaks([a, b], [a, "positional_or_keyword c=2", b]) == [b]
    assert breaks([a, b], [a, "positional_or_keyword b=2"]) == [b]
    assert breaks([a], [a, "keyword_only c"]) == ["keyword_only c"]


@pytest.mark.parametrize("name", [name for name in RELEASED["names"] if name not in REMOVED])
def test_name(name):
    released = RELEASED["names"][name]
    for old, new in MOVED.items():
        name = name.replace(old, new)
    owner, _, member = name.rpartition(".")
    if released is None and owner and isinstance(kind := surface.resolve(owner), type):
        assert member in surface.members(kind)
        return
    found = surface.resolve(name)
    if released is not None:
        present = [WIDENED.get((name, each), each) for each in surface.parameters(found)]
        assert not breaks(released, present)


def test_one_class_catches_every_error():
    kinds = [each for each in vars(errors).values() if isinstance(each, type)]
    assert all(issubclass(each, errors.ClinicError) for each in kinds)


@pytest.mark.parametrize("command", RELEASED["commands"])
def test_command(command):
    released, present = RELEASED["commands"][command], surface.commands()[command]
    for flag, (values, required, choices) in released.items():
        takes, needed, allowed = present[flag]
        assert takes in (values, *_TAKES_IN.get(values, ())) and needed <= required, flag
        assert not allowed or (choices and set(choices) <= set(allowed)), flag
    assert not [flag for flag, (_, needed, _) in present.items() if needed and flag not in released]


def test_json_keys_and_exit_statuses(tmp_path):
    present = surface.answers(tmp_path)
    for command, released in RELEASED["answers"].items():
        assert set(released) <= set(present[command]), command
