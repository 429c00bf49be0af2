"""Record the error of each broken example: `python -m tools.record_errors [ID ...]`."""

import json
import runpy
import sys
import tempfile
from pathlib import Path

from graphclinic.errortext import core_message
from graphclinic.faults.entries import Fault, example_digest, faults
from graphclinic.report.examples import script
from graphclinic.report.listing import fault_named
from graphclinic.tfcompat.quiet import import_tensorflow_quietly

_TABLE = "\n[recorded]\n"  # the last one in a fault.toml
# Only diagnose meets their errors, in its own process.
_LEFT_TO_THE_WORKER = {
    "growing-tensor-array",  # aborts
    "out-of-memory",
    "channels-first-on-cpu",  # these two raise only with oneDNN off
    "grouped-convolution-gradient",
}
# Their examples show today's symptom, a gradient of None.
_SILENT_TODAY = {"signature-hides-variable", "gradient-inside-map-fn"}


def raises_safely(fault: Fault) -> bool:
    """Whether its broken example ends in one of its messages, on a CPU and in this process."""
    runnable = fault.broken and fault.family != "tpu" and not fault.needs_a_run
    left_out = fault.id in _LEFT_TO_THE_WORKER | _SILENT_TODAY
    return bool(runnable and (fault.messages or fault.python_messages) and not left_out)


def error_of(fault: Fault, folder: Path) -> Exception | None:
    """What the broken example raises, run as its page shows it."""
    path = folder / f"{fault.id}.py"
    path.write_text(script(fault, fault.broken or ""), encoding="utf-8")
    try:
        runpy.run_path(str(path))
    except Exception as error:
        return error
    return None


def main() -> None:
    chosen = [fault_named(each) for each in sys.argv[1:]] or faults().values()
    import_tensorflow_quietly()
    import tensorflow as tf

    with tempfile.TemporaryDirectory() as folder:
        for fault in filter(raises_safely, chosen):
            if not (error := error_of(fault, Path(folder))):
                print(f"{fault.id}: the broken example did not raise")
                continue
            recorded = {
                "tensorflow": tf.__version__,
                "example": example_digest(fault),
                "error": f"{type(error).__name__}: {core_message(error, limit=700)}",
            }
            lines = (f"{k} = {json.dumps(v, ensure_ascii=False)}\n" for k, v in recorded.items())
            path = fault.folder / "fault.toml"
            entry = path.read_text(encoding="utf-8").partition(_TABLE)[0]
            path.write_text(entry + _TABLE + "".join(lines), encoding="utf-8", newline="\n")


if __name__ == "__main__":
    main()
