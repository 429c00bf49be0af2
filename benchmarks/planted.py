"""The catalogue's silent XLA faults, scaled and put beside things that could hide them."""

import json
from collections.abc import Sequence
from pathlib import Path

from graphclinic.api.diagnose import diagnose_file
from graphclinic.faults import faults
from graphclinic.report.diagnosis import Report

_RECORDED = Path(__file__).parents[1] / "tests" / "faults" / "recorded_reports.json"
_PLANTED = """
import keras

_faulty = fn
_dropout, _mean = keras.layers.Dropout(0.2, seed=1), keras.metrics.Mean()


def fn(*args):
    def changed(y):
        y = tf.cast(y, tf.float32) * {scale}
        if "dropout" in {beside}:
            y *= tf.reduce_mean(_dropout(tf.nn.dropout(tf.ones([16]), 0.2), training=True))
        if "bfloat16" in {beside}:
            y *= tf.cast(tf.exp(tf.constant(0.3, tf.bfloat16)), tf.float32)
        if "metric" in {beside}:
            _mean.update_state(1000.0)
        return y

    return tf.nest.map_structure(changed, _faulty(*args)), _mean.result()
"""


def _is_silent_under_xla(outcomes: str) -> bool:
    eager, graph, xla, eager_grad, _, xla_grad = outcomes.split(", ")
    wrong_gradient = eager_grad == "ok" and xla_grad in ("mismatch", "nonfinite")
    return eager == graph == "ok" and (xla == "mismatch" or wrong_gradient)


SILENT_UNDER_XLA = [
    name
    for name, report in json.loads(_RECORDED.read_bytes()).items()
    if _is_silent_under_xla(report["outcomes"])
]


def is_found(fault: str, scale: float, beside: Sequence[str], folder: Path) -> tuple[bool, Report]:
    path = folder / "planted.py"
    planted = _PLANTED.format(scale=scale, beside=list(beside))
    path.write_text(f"{faults()[fault].broken}{planted}", encoding="utf-8")
    report = diagnose_file(path)
    return fault in [finding.id for finding in report.findings], report
