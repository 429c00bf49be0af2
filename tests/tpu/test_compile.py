"""Compiling with no TPU: by libtpu where it is installed, and by the stand-in elsewhere."""

import json
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import keras
import numpy as np
import psutil
import pytest
import tensorflow as tf

from graphclinic import diagnose_calls, faults, tpu
from graphclinic.errors import ClinicError
from graphclinic.tpu import compiler
from graphclinic.tpu.lowering import lower

pytestmark = pytest.mark.usefixtures("tpu_compiler")
needs_libtpu = pytest.mark.skipif(not tpu.available(), reason="needs libtpu itself")
Spec = tf.TensorSpec


def square(x):
    return x @ x


@pytest.mark.sample
@pytest.mark.parametrize("chip", ["v5e", "v6e"])
def test_a_verdict_has_arrays_memory_and_estimates(chip, tpu_compiler):
    verdict = tpu.compile(square, Spec([129, 129]), chip=chip)
    assert verdict.ok and verdict.error is None and verdict.chip == chip
    x, result = verdict.arrays[:2]
    assert (x.name, x.role, x.dtype, x.shape) == ("x", "argument", "f32", (129, 129))
    assert (result.role, result.data_bytes) == ("result", 4 * 129**2)
    assert verdict.memory_bytes >= 2 * x.padded_bytes
    assert verdict.estimates.flops == pytest.approx(2 * 129**3, rel=0.1)
    assert tpu_compiler in verdict.source and "Nothing ran on a TPU" in repr(verdict)
    assert json.loads(json.dumps(verdict.to_dict()))["arrays"][0]["padding"] == x.padding


@needs_libtpu
@pytest.mark.parametrize("chip", ["v5e", "v6e"])
def test_a_verdict_has_tiles_and_a_time(chip):
    verdict = tpu.compile(square, Spec([129, 129]), chip=chip)
    x = verdict.arrays[0]
    assert (x.tile, x.padded_shape) == ((8, 128), (136, 256))
    assert x.padding == pytest.approx(1 - 129**2 / (136 * 256))
    assert "estimate" in repr(verdict)


def test_our_reading_of_layouts_adds_up_to_the_compilers_own_count():
    types = (tf.float32, tf.bfloat16, tf.bool, tf.int8, tf.int64, tf.float64, tf.complex64)
    shapes = ([], [5], [2000], [3, 5], [129, 130], [2, 7, 300])
    specs = [Spec(shape, dtype) for dtype in types for shape in shapes]
    verdict = tpu.compile(lambda arrays: None, specs)
    nothing = tpu.compile(lambda arrays: None, [])
    assert [list(array.shape) for array in verdict.arrays] == [spec.shape for spec in specs]
    stored = sum(array.padded_bytes for array in verdict.arrays)
    assert stored == verdict.memory_bytes - nothing.memory_bytes


def test_a_large_temporary_is_listed():
    verdict = tpu.compile(lambda x: tf.nn.softmax(x @ tf.transpose(x)) @ x, Spec([1000, 64]))
    assert (1000, 1000) in [array.shape for array in verdict.arrays if array.role == "temporary"]


def test_a_loop_gets_no_estimate_since_its_body_would_count_once():
    verdict = tpu.compile(lambda x: tf.map_fn(square, x), Spec([9, 8, 8]))
    assert verdict.ok and verdict.estimates.seconds is None and verdict.estimates.flops is None


def test_specs_values_variables_and_autograph_mix_and_nothing_runs():
    captured, passed = tf.Variable(1.0, name="captured"), tf.Variable(2.0, name="passed")

    def step(batch, size, variable, flag):
        if tf.reduce_sum(batch["x"]) > 0 and flag:
            captured.assign_add(variable)
        return tf.ones([size]) * batch["y"]

    batch = {"x": Spec([4]), "y": np.float32(3)}
    verdict = tpu.compile(step, batch, tf.constant(7), passed, True)
    assert verdict.ok, verdict.error
    names = {array.name for array in verdict.arrays if array.role == "argument"}
    assert names == {"batch[0]", "batch[1]", "captured", "passed"}
    assert (7,) in [array.shape for array in verdict.arrays if array.role == "result"]
    assert captured.numpy() == 1


def test_compiling_draws_no_random_number():
    tf.random.set_seed(0)
    expected = tf.random.normal([])
    tf.random.set_seed(0)
    assert tpu.compile(tf.function(square), np.eye(2, dtype="float32")).ok
    assert tf.random.normal([]) == expected


def test_a_whole_keras_train_step():
    layers = [keras.layers.Dense(8), keras.layers.BatchNormalization(), keras.layers.Dropout(0.1)]
    model = keras.Sequential([keras.Input([8]), *layers])
    model.compile("adam", "mse")
    before = model.get_weights()
    verdict = tpu.compile(model.train_step, (Spec([16, 8]), Spec([16, 8])))
    assert verdict.ok, verdict.error
    assert any("momentum" in array.name for array in verdict.arrays)
    for was, now in zip(before, model.get_weights(), strict=True):
        np.testing.assert_array_equal(was, now)
    assert tpu.compile(model, Spec([16, 8])).ok


def test_a_result_with_two_varying_sizes():
    def gram(x):
        kept = tf.boolean_mask(x, x[:, 0] > 0)
        return tf.matmul(kept, kept, transpose_b=True)

    assert tpu.compile(gram, Spec([4, 4])).ok


@pytest.mark.parametrize(
    ("fn", "words"),
    [(lambda x: x.numpy(), "numpy"), (lambda x: tf.numpy_function(abs, [x], x.dtype), "PyFunc")],
)
def test_what_tensorflow_rejects_is_not_put_in_the_compilers_mouth(fn, words):
    verdict = tpu.compile(fn, Spec([3]))
    assert not verdict.ok and words in verdict.error
    assert verdict.compiler.startswith("TensorFlow") and verdict.memory_bytes is None


def test_what_tensorflow_rejects_is_shown_at_the_innermost_line_with_its_cause():
    def inner(x):
        return x.numpy()

    shown = repr(tpu.compile(lambda x: inner(x) + 1, Spec([3])))
    assert "in inner:  return x.numpy()" in shown and "numpy-method-in-graph" in shown


def test_bad_input():
    with pytest.raises(ClinicError, match="unknown size"):
        tpu.compile(square, Spec([None, 3]))
    with pytest.raises(ClinicError, match="'v5e' or 'v6e'"):
        tpu.compile(square, Spec([3, 3]), chip="v9")
    with pytest.raises(ClinicError, match="Expected a function"):
        tpu.compile(3)


@pytest.mark.parametrize(
    "fault",
    [fault for fault in faults.faults().values() if fault.family == "tpu" and fault.broken],
    ids=lambda fault: fault.id,
)
def test_catalogue_entries(fault, tmp_path, tpu_compiler):
    def verdict_on(source, name):
        path = tmp_path / f"{name}.py"
        path.write_text(source, encoding="utf-8")
        names = {"__name__": name}
        exec(compile(source, path, "exec"), names)
        return tpu.compile(names["fn"], *names["make_args"]())

    broken = verdict_on(fault.broken, "broken")
    assert not broken.ok and tpu_compiler in broken.compiler
    assert faults.match(broken.error)[0].id == fault.id
    # One of these aborts the compiler, so this also shows that it starts again.
    assert verdict_on(fault.fixed, "fixed").ok


def test_diagnose_gains_a_column():
    def two_steps(edges):
        return tf.matmul(edges, edges)

    report = diagnose_calls(two_steps, [(np.tri(8, dtype=np.int64),)], tpu="v5e")
    assert (report.outcomes["xla"], report.outcomes["tpu"]) == ("ok", "error")
    assert [finding.id for finding in report.findings] == ["tpu-64-bit-op"]
    report = diagnose_calls(two_steps, [(np.tri(8, dtype=np.float32),)], tpu="v6e")
    assert report.ok and report.outcomes["tpu"] == report.outcomes["tpu_grad"] == "ok"


@pytest.mark.journey
def test_the_command_line_names_a_refusal(tmp_path):
    fault = faults.faults()["tpu-double-precision-fft"]
    (tmp_path / "spectrum.py").write_text(fault.broken, encoding="utf-8")
    command = [sys.executable, "-m", "graphclinic", "diagnose", "spectrum.py", "--tpu", "v6e"]
    done = subprocess.run(
        [*command, "--json", "--no-gradients"], cwd=tmp_path, capture_output=True, encoding="utf-8"
    )
    assert done.returncode == 1, done.stderr
    report = json.loads(done.stdout)
    assert (report["outcomes"]["xla"], report["outcomes"]["tpu"]) == ("ok", "error")
    assert [finding["id"] for finding in report["findings"]] == [fault.id]


def test_two_at_once_each_get_their_own_answer():
    modules = [lower(square, Spec([side, side])) for side in (16, 24)]
    with ThreadPoolExecutor(2) as pool:
        verdicts = list(pool.map(compiler.compile_module, modules))
    assert [verdict.arrays[0].shape for verdict in verdicts] == [(16, 16), (24, 24)]


def test_the_compiler_is_offline_and_out_of_this_process():
    assert tpu.compile(square, Spec([8, 8])).ok
    process = psutil.Process(compiler.WORKER.pid)
    assert process.environ()["TPU_SKIP_MDS_QUERY"] == "1"
    connections = getattr(process, "net_connections", None) or process.connections  # before 6.0
    assert connections("inet") == []
    assert process.pid != os.getpid() and process.environ()["JAX_PLATFORMS"] == "cpu"


@needs_libtpu
def test_libtpu_is_loaded_only_in_the_compilers_process():
    assert tpu.compile(square, Spec([8, 8])).ok
    process = psutil.Process(compiler.WORKER.pid)
    assert any(each.path.endswith("libtpu.so") for each in process.memory_maps())
    assert not any(each.path.endswith("libtpu.so") for each in psutil.Process().memory_maps())


def test_a_module_compiles_without_tensorflow_and_no_compiler_outlives_its_caller(tmp_path):
    (tmp_path / "module").write_bytes(pickle.dumps(lower(square, Spec([8, 8]))))
    (tmp_path / "jax.py").write_text("raise SystemExit('shadowed')", encoding="utf-8")
    script = """
import os, pickle, sys
from graphclinic.tpu import compiler
verdict = compiler.compile_module(pickle.load(open("module", "rb")), "v6e")
assert verdict.ok and not {"tensorflow", "jax"} & set(sys.modules)
print(compiler.WORKER.pid, flush=True)
os._exit(0)
"""
    done = subprocess.run(
        [sys.executable, "-P", "-c", script], cwd=tmp_path, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    try:
        left = psutil.Process(int(done.stdout))
        _, alive = psutil.wait_procs([left], timeout=5)
        assert not alive or left.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        pass
