"""The errors from connecting to a TPU: raised live where a CPU can, and otherwise as quoted."""

import os
import subprocess
import sys

import pytest

from graphclinic import explain
from graphclinic.faults import faults

TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 3, in <module>\n    f()\n'
NO_BACKEND = "RuntimeError: Unable to initialize backend 'tpu': "
COLAB_NOTE = (
    f"\n\n{'-' * 75}\nNOTE: If your import is failing due to a missing package, you can\n"
    "manually install dependencies using either !pip or !apt."
)
# Each message follows the public report or the source file that it is quoted from.
QUOTED = {
    "tpu-address-missing": {
        "googlecolab/colabtools#4637": "ValueError: Please provide a TPU Name to connect to.",
        "jax/tools/colab_tpu.py, 0.7.2": "RuntimeError: jax.tools.colab_tpu.setup_tpu() was "
        "required for older JAX versions running on older generations of TPUs, and should no "
        "longer be used.",
    },
    "tensorflow-finds-no-tpu": {
        "tensorflow/tensorflow#96203": "InvalidArgumentError: No OpKernel was registered to "
        "support Op 'ConfigureDistributedTPU' used by {{node ConfigureDistributedTPU}}",
        "Kaggle/docker-python#1499": "tpu_platform_interface.cc:78] No TPU platform found. "
        "Platform manager status: OK",
    },
    "tpu-runtime-lacks-tensorflow": {
        "googlecolab/colabtools#5185, with Colab's note on a failed import": "ModuleNotFoundError: "
        f"No module named 'tensorflow'{COLAB_NOTE}",
    },
    "tpu-in-use": {
        "jax-ml/jax#22070": f"{NO_BACKEND}ABORTED: The TPU is already in use by process with pid "
        "176028. Not attempting to load libtpu.so in this process.",
        "openxla/xla, the lock on libtpu": f"{NO_BACKEND}ABORTED: Internal error when accessing "
        'libtpu multi-process lockfile. Run "$ sudo rm /tmp/libtpu_lockfile".',
        "google/gvisor#11545": f"{NO_BACKEND}UNKNOWN: TPU initialization failed: "
        "open(/dev/vfio/1): Device or resource busy: Device or resource busy; Couldn't open iommu "
        "group /dev/vfio/1 (set JAX_PLATFORMS='' to automatically choose an available backend)",
        "marin-community/marin#2618": "Failed to initialize TPU system with error: "
        "FAILED_PRECONDITION: open(/dev/vfio/0): Device or resource busy",
        "jax-ml/jax#10192": "f236.cc:165] libtpu.so already in use by another process probably "
        "owned by another user.",
        "pytorch/xla#3214": "libtpu.so already in used by another process.",
    },
    "jax-finds-no-tpu": {
        "erfanzar/EasyDeL#111": f"{NO_BACKEND}INTERNAL: Failed to get global TPU topology.",
        "jax-ml/jax#22070": "A Google TPU may be present on this machine, but either a TPU-enabled "
        "jaxlib or libtpu is not installed. Falling back to cpu.",
    },
    "libtpu-version-mismatch": {
        "google/flax#4122": f"{NO_BACKEND}INVALID_ARGUMENT: Mismatched PJRT plugin PJRT API "
        "version (0.47) and framework PJRT API version 0.54).",
        "Kaggle/docker-python#1499": "Unexpected PJRT_Plugin_Attributes_Args size: expected 32, "
        "got 24. The plugin is likely built with a later version than the framework.",
    },
    "tpu-metadata-query-failed": {
        "jax-ml/jax#11668": "Failed to get TPU metadata (tpu-env) from instance metadata for "
        "variable CHIPS_PER_HOST_BOUNDS: INTERNAL: Failed to fetch URL after 30 tries",
        "vllm-project/vllm#9538": "requests.exceptions.ConnectionError: HTTPConnectionPool("
        "host='metadata.google.internal', port=80): Max retries exceeded with url: "
        "/computeMetadata/v1/instance/attributes/tpu-env (Caused by NewConnectionError(",
    },
    "tpu-node-local-file": {
        "tensorflow/models#3724": "UnimplementedError: File system scheme '[local]' not "
        "implemented (file: 'train-images-idx3-ubyte')",
    },
    "batch-not-divisible": {
        "a run on JAX 0.7.2": "ValueError: One of device_put args was given the sharding of "
        "NamedSharding(mesh=Mesh('batch': 4, axis_types=(Auto,)), spec=PartitionSpec('batch', "
        "None), memory_kind=device), which implies that the global size of its dimension 0 should "
        "be divisible by 4, but it is equal to 2 (full shape: (2, 3))",
    },
}
SIMILAR = [
    f"ModuleNotFoundError: No module named 'tensorflow_addons'{COLAB_NOTE}",
    "xla_bridge.py:841] Unable to initialize backend 'tpu': INTERNAL: Failed to open libtpu.so",
    "RuntimeError: Unable to initialize backend 'cuda': FAILED_PRECONDITION: No visible GPU",
    "OSError: [Errno 16] Device or resource busy: '/dev/video0'",
    "InvalidArgumentError: No OpKernel was registered to support Op 'NcclAllReduce'",
    "UnimplementedError: File system scheme 's3' not implemented",
    "The PJRT plugin has PJRT API version 0.94. The framework PJRT API version is 0.93.",
]
JAX_MISTAKES = """
import traceback

import jax
import numpy as np


def use_the_old_colab_setup():
    import jax.tools.colab_tpu

    jax.tools.colab_tpu.setup_tpu()


def ask_for_a_tpu():
    jax.devices("tpu")


def split_three_examples():
    mesh = jax.sharding.Mesh(jax.devices(), "batch")
    by_example = jax.sharding.NamedSharding(mesh, jax.sharding.PartitionSpec("batch"))
    jax.device_put(np.ones((3, 4)), by_example)


for mistake in (use_the_old_colab_setup, ask_for_a_tpu, split_three_examples):
    try:
        mistake()
    except Exception:
        print(traceback.format_exc(), end="\\f")
"""


def ids(error):
    return [finding.id for finding in explain(error).findings]


@pytest.mark.parametrize("fault", QUOTED)
def test_a_quoted_message_has_its_fault_and_no_other(fault):
    for source, message in QUOTED[fault].items():
        assert ids(message) == ids(TRACEBACK + message) == [fault], source


def test_every_tpu_fault_has_an_example_or_says_what_was_reproduced():
    without = [fault for fault in faults().values() if fault.family == "tpu" and not fault.broken]
    assert {fault.id for fault in without} == set(QUOTED)
    assert all("reproduced" in fault.cause for fault in without)


@pytest.mark.parametrize("message", SIMILAR)
def test_a_similar_message_is_not_recognised(message):
    assert ids(message) == ids(TRACEBACK + message) == []


def test_the_reason_comes_before_the_warning_about_the_cpu():
    reason = QUOTED["tpu-in-use"]["jax-ml/jax#22070"].removeprefix("RuntimeError: ")
    warning = QUOTED["jax-finds-no-tpu"]["jax-ml/jax#22070"]
    assert ids(f"INFO: {reason}\nWARNING: {warning}")[0] == "tpu-in-use"


def test_the_live_errors_of_tensorflow():
    import tensorflow as tf

    if tf.config.list_physical_devices("TPU"):
        pytest.skip("a TPU is attached")
    # With any other argument, the resolver may query a cloud metadata server.
    resolver = tf.distribute.cluster_resolver.TPUClusterResolver(tpu="local")
    with pytest.raises(tf.errors.OpError) as raised:
        tf.tpu.experimental.initialize_tpu_system(resolver)
    assert ids(raised.value) == ["tensorflow-finds-no-tpu"]

    with pytest.raises(ValueError) as raised:
        tf.distribute.InputContext(num_replicas_in_sync=8).get_per_replica_batch_size(12)
    assert ids(raised.value) == ["batch-not-divisible"]


def test_the_live_error_of_the_old_colab_address(monkeypatch):
    monkeypatch.delenv("COLAB_TPU_ADDR", raising=False)
    with pytest.raises(KeyError) as raised:
        os.environ["COLAB_TPU_ADDR"]
    assert ids(raised.value) == ["tpu-address-missing"]


def test_the_live_errors_of_jax():
    two_cpus = {"JAX_PLATFORMS": "cpu", "XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
    command = [sys.executable, "-X", "utf8", "-c", JAX_MISTAKES]
    printed = subprocess.check_output(command, env=os.environ | two_cpus, encoding="utf-8")
    tracebacks = printed.split("\f")[:-1]
    expected = [["tpu-address-missing"], ["jax-finds-no-tpu"], ["batch-not-divisible"]]
    assert [ids(traceback) for traceback in tracebacks] == expected
