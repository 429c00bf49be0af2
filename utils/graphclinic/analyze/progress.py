"""Saying what a long diagnosis is doing.

Whether this appears depends on the speed of the machine, so a finished notebook must not keep it.
"""

import sys
import time
from typing import Any

_PATIENCE = 8.0  # seconds


def _is_in_a_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return getattr(shell, "kernel", None) is not None


class Progress:
    """Call it with a few words on the work in hand. Use it in a `with` block."""

    def __init__(self) -> None:
        self._started = time.monotonic()
        self._shown = ""
        self._display: Any = None

    def __enter__(self) -> "Progress":
        return self

    def __call__(self, doing: str) -> None:
        waited = time.monotonic() - self._started
        if doing == self._shown or waited < _PATIENCE:
            return
        self._shown, text = doing, f"diagnose, {waited:.0f} s: {doing}"
        if not _is_in_a_notebook():
            print(text, file=sys.stderr, flush=True)
            return
        from IPython.display import display

        # The display starts empty, and only updates carry text. nbval ignores updates, so it sees
        # what the finished notebook holds. `clear_output` would also erase the cell's own output.
        self._display = self._display or display({}, raw=True, display_id=True)
        self._display.update({"text/plain": text}, raw=True)

    def __exit__(self, *_: object) -> None:
        if self._display:
            self._display.update({}, raw=True)
