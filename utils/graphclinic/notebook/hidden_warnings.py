"""The warnings that `setup` hides. A log level is read only once, so they need a new process."""

import inspect
import os
import pickle
import re
import subprocess
import sys
import textwrap
from collections.abc import Callable, Sequence
from typing import Any

from graphclinic.errors import ClinicError
from graphclinic.notebook.expected import LINE_WIDTH
from graphclinic.processes import Child
from graphclinic.processes.scratch import temporary_folder

_CALLS_BEGIN = "-- the calls begin --"
_SCRIPT = """\
import pickle, sys
sys.modules["jax"] = None  # TensorFlow would import it, slowly
import numpy as np, tensorflow as tf

{source}

_calls = pickle.load(open(sys.argv[1], "rb"))
_compiled = tf.function({name}, jit_compile=True)
tf.config.list_logical_devices()
print({marker!r}, file=sys.stderr, flush=True)
for _arguments in _calls:
    _compiled(*_arguments)
"""
# The notebook's log level, its dump folder and its accelerator, which only one process can hold.
_NOT_INHERITED = ("TF_", "XLA_", "PJRT_", "NEXT_PLUGGABLE_")
_SETTINGS = {"CUDA_VISIBLE_DEVICES": "-1", "TPU_SKIP_MDS_QUERY": "1", "PYTHONIOENCODING": "utf-8"}
# Python's logger, and the two ways in which releases begin a line from native code.
_WARNING = re.compile(
    r"^(?:WARNING:tensorflow:|W\d{4} [^\]\n]*\] |[\d-]+ [\d:.]+: W [^\]\n]*\] )(.*)", re.MULTILINE
)


def warnings_in(log: str) -> list[str]:
    """The first sentence of each warning, without what differs from run to run."""
    messages = (re.sub(r" at 0x\w+", "", found.strip()) for found in _WARNING.findall(log))
    sentences = (message.removeprefix("Warning: ").split(". ")[0] for message in messages)
    return list(dict.fromkeys(sentences))


def _log_of(fn: Callable[..., Any], calls: Sequence[tuple[Any, ...]]) -> str:
    source = textwrap.dedent(inspect.getsource(fn))
    kept = {key: value for key, value in os.environ.items() if not key.startswith(_NOT_INHERITED)}
    with temporary_folder() as folder:
        script = folder / "script.py"  # AutoGraph reads the source from a file
        text = _SCRIPT.format(source=source, name=fn.__name__, marker=_CALLS_BEGIN)
        script.write_text(text, encoding="utf-8")
        script.with_suffix(".pickle").write_bytes(pickle.dumps(list(calls)))
        command = [sys.executable, str(script), str(script.with_suffix(".pickle"))]
        status, printed = Child.run(command, stdout=subprocess.DEVNULL, env=kept | _SETTINGS)
    log = printed.split(_CALLS_BEGIN)[-1]
    if status:
        ending = "\n".join(log.strip().splitlines()[-8:])
        raise ClinicError(f"{fn.__name__} fails in a Python that has only tf and np:\n{ending}")
    return log


def expect_warning(fn: Callable[..., Any], calls: Sequence[tuple[Any, ...]], match: str) -> None:
    """Compile `fn` in a Python that hides nothing, make the calls, and print TensorFlow's warnings.

    `fn` may use no global but `tf` and `np`. `match` is a regular expression that one of the
    warnings must hold, or this raises AssertionError.
    """
    warnings = warnings_in(_log_of(fn, calls))
    for warning in warnings:
        print(textwrap.fill(f"Warning: {warning}", LINE_WIDTH, subsequent_indent="  "))
    if not any(re.search(match, warning) for warning in warnings):
        raise AssertionError(f"Expected a warning that says {match!r}, but there was none.")
