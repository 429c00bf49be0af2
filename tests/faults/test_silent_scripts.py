"""A silent fault's script, run as its page shows it, lets the reader see the fault."""

import re
import runpy

from graphclinic.report.examples import script
from tools.record_errors import raises_safely


def is_wanted(fault):
    """Those with a caution never end, or need a process of their own."""
    return not raises_safely(fault) and not fault.caution


def test_broken_and_fixed_scripts_print_different_things(example, saved, capsys):
    def printed(code):
        runpy.run_path(str(saved(script(example, code))))
        return capsys.readouterr().out

    fixed = printed(example.fixed)
    try:
        broken = printed(example.broken)
    except Exception:
        assert example.messages or example.python_messages
        return
    if example.family == "retracing":
        assert re.findall(r"so far: (\d+)", fixed)[-1] == "1"
        traces = int(re.findall(r"so far: (\d+)", broken)[-1])
        assert (traces == 1) == example.id.startswith("recompile")  # there only the times show it
        return
    assert broken != fixed
    if not example.shown_in.startswith("eager"):
        in_its_mode, eagerly = broken.split(": ", 1)[1].split("eager: ")
        assert in_its_mode != eagerly
