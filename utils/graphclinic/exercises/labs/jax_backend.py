"""Running a probe on Keras's JAX backend, which needs a process in which Keras is not imported."""

import pkgutil
from dataclasses import replace
from typing import Any

from graphclinic.engine import worker
from graphclinic.engine.packages import pack, unpack
from graphclinic.exercises.authoring import Wrong
from graphclinic.exercises.feedback import LOSSES
from graphclinic.exercises.verdict import Kind
from graphclinic.processes import Limits, WorkerLost


def probe_on_jax(probe: str, answer: Any) -> None:
    """Call the probe "module:function" with a copy of `answer`, and raise its `Wrong` here.

    The probe runs in a second worker, which is guarded like the first and uses only the CPU. The
    check's limits on time and memory cover both workers.
    """
    here = worker.WorkerEnv.here()
    on_jax = replace(here, environment={**here.environment, "KERAS_BACKEND": "jax"})
    try:
        failure = worker.run(
            f"{__name__}:failure_of", probe, pack(answer), limits=Limits(), env=on_jax
        )
    except WorkerLost as lost:
        raise Wrong(lost.kind, f"On the JAX backend, it {LOSSES[lost.kind]}") from lost
    if failure:
        raise Wrong(*failure)


def failure_of(probe: str, packed: bytes) -> tuple[Kind, str, str] | None:
    """Runs in the second worker."""
    try:
        pkgutil.resolve_name(probe)(unpack(packed))
    except Wrong as wrong:
        return wrong.kind, wrong.symptom, wrong.case
    return None
