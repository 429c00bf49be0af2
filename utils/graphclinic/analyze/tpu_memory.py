"""A step's memory on a TPU, by the count of the TPU compiler."""

from dataclasses import asdict
from typing import Any

from graphclinic.engine.experiment import Experiment
from graphclinic.engine.modes import Mode, RunConfig
from graphclinic.errors import ClinicError
from graphclinic.tpu import capacity
from graphclinic.tpu.compiler import compile_module
from graphclinic.tpu.module import Module
from graphclinic.tpu.verdict import Verdict

_LOWERING = "graphclinic.tpu.lowering"


def measure(experiment: Experiment, verdict: Verdict, searches: bool) -> dict[str, Any]:
    batch = experiment.ask(f"{_LOWERING}:batch_size", "reading its batch size")
    batch = batch if isinstance(batch, int) else None

    def compile_at(size: int) -> Verdict | None:
        doing = f"compiling a batch of {size} for the TPU"
        module = experiment.ask(
            f"{_LOWERING}:lower_subject", doing, RunConfig(Mode.TPU), (batch, size)
        )
        try:
            return compile_module(module, verdict.chip) if isinstance(module, Module) else None
        except ClinicError:
            return None

    fits, refused = None, None
    if batch and searches:
        fits, refused = capacity.largest_batch(batch, verdict, compile_at)
    names = [op.layer.name for op in experiment.run(RunConfig(Mode.XLA)).ops if op.layer]
    return {
        "chip": verdict.chip,
        "batch": batch,
        "memory_bytes": verdict.memory_bytes,
        "layers": list(map(asdict, capacity.by_layer(verdict.arrays, names))),
        "largest_batch": fits,
        "refused_batch": refused,
    }
