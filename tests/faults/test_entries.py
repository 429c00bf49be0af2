"""What the loader does with a bad entry, and that no id is withdrawn."""

from pathlib import Path

import pytest

from graphclinic.errors import ClinicError
from graphclinic.faults import faults
from graphclinic.faults.entries import read_entry

VALID = 'title = "t"\nfamily = "xla"\nlesson = 1\ncause = "c"\nfix = "f"\n'


def test_no_id_is_ever_withdrawn():
    released = (Path(__file__).parent / "released_ids.txt").read_text(encoding="utf-8").split()
    assert set(released) <= set(faults())
    assert "unknown" not in faults()


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (VALID, "needs a message or a symptom"),
        (VALID + 'messages = "one"', "must be a list"),
        (VALID + 'messages = ["..."]', "no letters"),
        (VALID + 'symptom = "s"\nmodes = ["gpu"]', "modes must be"),
        (VALID + 'symtom = "s"', "symtom"),
        (VALID.replace("xla", "other") + 'symptom = "s"', "family must be"),
        ("title = ", "damaged"),
    ],
)
def test_damaged_entry_is_named(tmp_path, text, complaint):
    path = tmp_path / "new_fault" / "fault.toml"
    path.parent.mkdir()
    path.write_text(text, encoding="utf-8")
    with pytest.raises(ClinicError, match=complaint) as raised:
        read_entry(path)
    assert "new_fault" in str(raised.value)
