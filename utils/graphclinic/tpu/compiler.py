"""Asking the TPU compiler, which runs in a process of its own and is kept warm."""

import os
from collections.abc import Callable
from typing import Any

from graphclinic.errors import ClinicError
from graphclinic.errortext import core_message, user_places
from graphclinic.faults import match
from graphclinic.processes import Limits, Worker, WorkerLost
from graphclinic.tpu.environment import (
    COMPILE_ONLY,
    CompilerNotLoaded,
    how_to_install,
    require_compiler,
)
from graphclinic.tpu.module import Module
from graphclinic.tpu.verdict import Verdict

LOAD_SECONDS = 60
_LAST_WORDS = 2000
_TASKS = "graphclinic.tpu.compiler_process"
WORKER = Worker(f"{_TASKS}:compiler_name")


def _ask(task: str, *args: Any, timeout: float) -> Any:
    # What describes an attached TPU must not colour the chip that is asked about.
    inherited = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith(("TPU_", "JAX_", "XLA_FLAGS"))
    }
    environment = inherited | COMPILE_ONLY
    return WORKER.run(f"{_TASKS}:{task}", *args, environment=environment, limits=Limits(timeout))


def _last_words(lost: WorkerLost) -> str:
    return lost.log.partition("Fatal Python error")[0][:_LAST_WORDS].strip()


def _load(chip: str) -> str:
    """Return the compiler's name. Loading is a task of its own, so that its failures stand out."""
    try:
        return _ask("load", chip, timeout=LOAD_SECONDS)
    except WorkerLost as lost:
        cause = f"{lost}.\n{_last_words(lost)}"
    except (ClinicError, OSError) as error:
        cause = str(error)
    WORKER.stop()  # the next attempt must not meet a library that is half loaded
    raise CompilerNotLoaded(
        f"The TPU compiler is installed, but it did not load for a {chip}: {cause.strip()}",
        f"This says nothing about your code. {how_to_install()}",
    )


def compile_module(module: Module, chip: str = "v5e", timeout: float = 600) -> Verdict:
    """The second half of `compile`. It does not import TensorFlow."""
    require_compiler(chip)
    with WORKER.held():
        name = _load(chip)
        try:
            return _ask("judge", module, chip, timeout=timeout)
        except WorkerLost as lost:
            if lost.kind == "crash":
                error = f"The compiler did not survive: {lost}.\n{_last_words(lost)}".strip()
                return Verdict(module.name, chip, name, error=error)
            message = f"The TPU compiler had no verdict on {module.name}: {lost}."
            if lost.kind == "timeout":
                message += "\nPass a longer timeout to tpu.compile."
            raise ClinicError(message) from None


def _tensorflows_words(error: Exception) -> str:
    """The message and the user's innermost line first, since only the start is shown."""
    name = type(error).__name__
    lines = [f"{name}: {core_message(error, 180)}"]
    lines += [f"At {place}:  {place.source}" for place in user_places(error)[-1:]]
    lines += [f"Likely {fault.id}: {fault.cause}" for fault in match(f"{name}: {error}")[:1]]
    return "\n".join([*lines, f"In full: {error}"])


def compile(fn: Callable[..., Any], *args: Any, chip: str = "v5e", timeout: float = 600) -> Verdict:
    """Compile `fn(*args)` for one TPU chip, with no TPU attached. Nothing is run.

    Arguments are tensors, arrays, variables or `tf.TensorSpec` objects, nested or not. A function
    that TensorFlow cannot trace or lower gets a verdict too, in TensorFlow's words. If the
    compiler is missing or does not load, there is no verdict, and `ClinicError` says why.
    """
    require_compiler(chip)
    import tensorflow as tf

    from graphclinic.tpu.lowering import lower, name_of

    try:
        module = lower(fn, *args)
    except ClinicError:
        raise
    except Exception as error:
        judge = f"TensorFlow {tf.__version__} (the TPU compiler was not reached)"
        return Verdict(name_of(fn), chip, judge, error=_tensorflows_words(error))
    return compile_module(module, chip, timeout)
