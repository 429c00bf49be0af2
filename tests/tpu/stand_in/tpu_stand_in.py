"""A stand-in for libtpu, for tests only: JAX's CPU compiler, plus refusals that were recorded.

It replaces the two calls into libtpu, the check that libtpu is installed, and the compiler's name.
Everything around them is the real code. It knows nothing about tiles or a TPU's speed, and it
refuses only the four kinds of program in `refusal_of` and `abort_like_libtpu`.

The fixtures `tpu_compiler`, `tpu_stand_in_only` and `broken_tpu_compiler` turn it on.
"""

import math
import os
import re
import sys
import threading
from importlib.machinery import PathFinder
from pathlib import Path

NAME = "a test stand-in on JAX's CPU compiler"
FOLDER = str(Path(__file__).parent)
# With "raise", "abort" or "hang", it fails in that way while it loads. With "refuse" it refuses
# every program. With "stall" it loads, and then never finishes a program from TensorFlow.
FAULT_VARIABLE = "STAND_IN_FAULT"
_REPEATS = "The test stand-in repeats a recorded refusal:"
_GIB = 2**30
_TENSOR = re.compile(r"tensor<((?:\d+x)+)[a-z]+(\d+)>")
_HBM_AMOUNTS = re.compile(r"\(([\d.]+)G\) exceeds available HBM \(([\d.]+)G\)")


def _recorded_error(name, chip):
    from graphclinic.tpu.recordings import recordings

    verdicts = recordings().values()
    return next(v.error for v in verdicts if (v.name, v.chip) == (name, chip) and v.error)


def _catalogue_message(fault_id):
    from graphclinic import faults

    return faults.faults()[fault_id].messages[0]


def _largest_array_bytes(text):
    sizes = (
        math.prod(map(int, shape.split("x")[:-1])) * max(int(bits) // 8, 1)
        for shape, bits in set(_TENSOR.findall(text))
    )
    return max(sizes, default=0)


def refusal_of(text, chip):
    """The real compiler's words, if this program is of a kind that it is known to refuse."""
    if re.search(r"stablehlo\.fft.*f64", text):
        return _recorded_error("spectrum", "v5e")
    if re.search(r"stablehlo\.dot.*xi64>", text):
        return _catalogue_message("tpu-64-bit-op")
    out_of_memory = _recorded_error("smooth", chip)
    recorded_need, available = _HBM_AMOUNTS.search(out_of_memory).groups()
    needed = _largest_array_bytes(text) / _GIB
    if needed > float(available):
        # The search for the largest batch reads this amount, so it must be this program's own.
        return out_of_memory.replace(recorded_need, f"{needed:.2f}")
    return None


def abort_like_libtpu(text):
    if re.search(r"stablehlo\.fft.*\(tensor<(\d+x)*\?xcomplex", text):
        print(_REPEATS, _catalogue_message("tpu-fft-of-dynamic-length"), file=sys.stderr)
        sys.stderr.flush()
        os.abort()


def _fail_to_load():
    fault = os.environ.get(FAULT_VARIABLE)
    if fault == "raise":
        raise RuntimeError("the stand-in was told to raise")
    if fault == "abort":
        print("the stand-in was told to abort", file=sys.stderr, flush=True)
        os.abort()
    if fault == "hang":
        threading.Event().wait()


def _replace_libtpu(jax_private):
    import jax

    def compile_for(text, chip):
        fault = os.environ.get(FAULT_VARIABLE)
        if fault == "stall" and "XLA_Args" in text:
            threading.Event().wait()
        if fault == "refuse":
            raise jax_private.CompilerError("the stand-in was told to refuse")
        abort_like_libtpu(text)
        if refusal := refusal_of(text, chip):
            raise jax_private.CompilerError(f"{_REPEATS} {refusal}")
        # JAX's CPU client cannot compile without loading. Loading allocates no temporaries.
        return jax_private.load_on(text, jax.devices("cpu")[0])

    jax_private.compile_only_device = lambda chip: chip
    jax_private.compile_for = compile_for


def _claim_to_be_installed(environment):
    why_no_compiler = environment.why_no_compiler

    def unless_standing_in():
        # A worker process outlives its test, and gets the caller's variables with every task.
        is_on = FOLDER in os.environ.get("PYTHONPATH", "").split(os.pathsep)
        return None if is_on else why_no_compiler()

    environment.why_no_compiler = unless_standing_in


def _rename_compiler(compiler_process):
    compiler_process.compiler_name = lambda: NAME


def _rename_column(report):
    report._HEADINGS = report._HEADINGS | {"tpu": "stand-in"}


_PATCHES = {
    "graphclinic.tpu.jax_private": _replace_libtpu,
    "graphclinic.tpu.environment": _claim_to_be_installed,
    "graphclinic.tpu.compiler_process": _rename_compiler,
    "graphclinic.report.diagnosis": _rename_column,
}


class _PatchingFinder:
    """Patches each module as it is imported, so that a process imports nothing ahead of time."""

    @staticmethod
    def find_spec(name, path, target=None):
        if name not in _PATCHES or not (spec := PathFinder.find_spec(name, path)):
            return None
        execute = spec.loader.exec_module

        def execute_and_patch(module):
            if _PATCHES[name] is _replace_libtpu:
                _fail_to_load()
            execute(module)
            _PATCHES[name](module)

        spec.loader.exec_module = execute_and_patch
        return spec


def install():
    """For a new process."""
    sys.meta_path.insert(0, _PatchingFinder)


def turn_on(monkeypatch):
    """For the process of a test, and for those that it starts. `monkeypatch` undoes it."""
    from graphclinic.report import diagnosis as report
    from graphclinic.tpu import environment

    monkeypatch.setenv("PYTHONPATH", FOLDER, prepend=os.pathsep)
    monkeypatch.setattr(environment, "why_no_compiler", lambda: None)
    monkeypatch.setitem(report._HEADINGS, "tpu", "stand-in")
