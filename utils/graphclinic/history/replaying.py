"""Showing an original report as its own TensorFlow release ran it."""

import difflib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from graphclinic.errors import ClinicError
from graphclinic.history.cases import Case, find_case
from graphclinic.history.recording import Recording, Run, run_live, shipped
from graphclinic.history.trimming import trim
from graphclinic.markup import render

__all__ = ["Replay", "replay"]

PARTS = ("script", "error", "fix")


def _ending(run: Run) -> str:
    return "fails" if run.exit_status else "runs without an error"


@dataclass(frozen=True, repr=False)
class Replay:
    """What the broken and the fixed script printed. It renders as a cell's last expression."""

    _case: Case
    _recording: Recording
    _live: bool = False
    _parts: tuple[str, ...] = PARTS
    _full: bool = False

    @property
    def broken(self) -> str:
        """All that the broken script printed, its whole traceback included."""
        return self._recording.broken.output

    @property
    def fixed(self) -> str:
        """All that the fixed script printed."""
        return self._recording.fixed.output

    @property
    def release(self) -> str:
        """The TensorFlow release that ran them."""
        return self._recording.tensorflow

    def _label(self) -> str:
        return (
            f"{'Live run' if self._live else 'Recording'} of {self._case.name} on "
            f"TensorFlow {self.release} (Python {self._recording.python})"
        )

    def _change(self) -> str:
        before, after = (self._case.script(role).splitlines() for role in ("broken", "fixed"))
        lines = list(difflib.unified_diff(before, after, n=0, lineterm=""))[2:]
        return "\n".join(line for line in lines if not line.startswith("@@"))

    def _sections(self) -> Iterator[tuple[str, str]]:
        if "script" in self._parts:
            lines = enumerate(self._case.script("broken").splitlines(), start=1)
            yield "broken.py", "\n".join(f"{n:>2}  {line}".rstrip() for n, line in lines)
        if "error" in self._parts:
            output = self.broken if self._full else trim(self.broken)
            yield f"broken.py {_ending(self._recording.broken)}", output
        if "fix" in self._parts:
            verb = "changes" if self._case.reproduces else "needs no loop"
            yield f"fixed.py {verb}", self._change()
            yield f"fixed.py {_ending(self._recording.fixed)}", self.fixed

    def __repr__(self) -> str:
        heading = "\n".join(filter(None, [self._label(), self._case.note]))
        sections = (f"--- {title} ---\n{text}" for title, text in self._sections())
        return "\n\n".join([heading, *sections])

    def _repr_html_(self) -> str:
        values = {"label": self._label(), "note": self._case.note, "sections": self._sections()}
        return render("history/templates/replay.html", **values)


def replay(
    case: str, *, show: str | Sequence[str] = PARTS, full: bool = False, live: bool = False
) -> Replay:
    """An original report on the TensorFlow of its time: a shipped recording, unless `live`.

    `show` picks from "script", "error" and "fix". `full` leaves the traceback untrimmed.
    """
    found = find_case(case)
    parts = (show,) if isinstance(show, str) else tuple(show)
    if not parts or any(part not in PARTS for part in parts):
        raise ClinicError(f"show takes one or more of {', '.join(PARTS)}, not {show!r}")
    recording = run_live(found, lambda line: print(line, flush=True)) if live else shipped(found)
    return Replay(found, recording, live, parts, full)
