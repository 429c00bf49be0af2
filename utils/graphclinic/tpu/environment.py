"""Whether libtpu is here, and the variables that it must find when it loads."""

import platform
import sys
from importlib import metadata
from importlib.util import find_spec

from packaging.version import Version

from graphclinic.errors import ClinicError

CHIPS = ("v5e", "v6e")
_OLDEST_JAX = "0.7.2"  # jax_private.py is written for it

# Without the first, libtpu asks a cloud metadata server which machine it is on.
OFFLINE = {"TPU_SKIP_MDS_QUERY": "1", "ENABLE_RUNTIME_UPTIME_TELEMETRY": "0"}
COMPILE_ONLY = {
    **OFFLINE,
    "JAX_PLATFORMS": "cpu",
    "TPU_WORKER_HOSTNAMES": "localhost",
    "TPU_WORKER_ID": "0",
    "TPU_ACCELERATOR_TYPE": "v5litepod-1",
    "TPU_LOG_DIR": "disabled",
    # The lock is there to guard a chip, and this process opens none.
    "ALLOW_MULTIPLE_LIBTPU_LOAD": "1",
}


class CompilerMissing(ClinicError):
    """The TPU compiler is not installed, or does not exist for this system."""


class CompilerNotLoaded(ClinicError):
    """The TPU compiler is installed, but it failed before it saw any function of the user's."""

    def __init__(self, reason: str, next_step: str = "") -> None:
        super().__init__(f"{reason}\n{next_step}".strip())
        self.reason, self.next_step = reason, next_step


def has_tensorflow_tpu() -> bool:
    return any(metadata.distributions(name="tensorflow-tpu"))


def how_to_install() -> str:
    """How to get a JAX and a libtpu that match, without breaking another user of libtpu."""
    if has_tensorflow_tpu():
        return (
            "JAX needs a libtpu that matches it, and tensorflow-tpu needs its own libtpu. "
            "Install graphclinic[tpu] in a separate environment."
        )
    return (
        'Run pip install ".[tpu]" in the checkout, or pip install --upgrade "jax[tpu]". Both '
        "install a JAX and a libtpu that match."
    )


def why_jax_is_too_old() -> str | None:
    release = next((found.version for found in metadata.distributions(name="jax")), None)
    if release is None or Version(release) >= Version(_OLDEST_JAX):
        return None
    return (
        f"JAX {release} is too old: {_OLDEST_JAX} or later is needed.\nOn Colab or Kaggle, choose "
        f"the latest version of the runtime. On your own machine: {how_to_install()}"
    )


def why_no_compiler() -> str | None:
    if sys.platform != "linux" or platform.machine() != "x86_64":
        return (
            "The TPU compiler (libtpu) exists only for Linux on x86-64, and this is "
            f"{platform.system()} on {platform.machine()}."
        )
    if not (find_spec("jax") and find_spec("libtpu")):
        return (
            "The TPU compiler is not installed here.\nIt comes with the extra graphclinic[tpu]. "
            + how_to_install()
        )
    return why_jax_is_too_old()


def available() -> bool:
    """Whether the TPU compiler is installed. Only `compile` finds out whether it loads."""
    return why_no_compiler() is None


def check_chip(chip: str) -> None:
    if chip not in CHIPS:
        raise ClinicError(f"chip must be {' or '.join(map(repr, CHIPS))}, not {chip!r}.")


def require_compiler(chip: str) -> None:
    check_chip(chip)
    if reason := why_no_compiler():
        raise CompilerMissing(reason)
