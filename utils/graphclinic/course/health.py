"""Whether this installation can run the course, and how to fix it if not."""

import os
import platform
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass

from graphclinic.course.packages import installed_version, requirements
from graphclinic.errors import ClinicError
from graphclinic.paths import course_notebooks, course_root
from graphclinic.processes import Child
from graphclinic.tfcompat.quiet import TPU_PLUGIN_VARIABLES

_TENSORFLOWS = ("tensorflow", "tensorflow-cpu", "tensorflow-tpu", "tf-nightly")
_SECONDS = 600
_STEP = re.compile(r"^done: (.+)\n", re.MULTILINE)
# In another process, since a broken TensorFlow can kill the one that imports it.
_TRIAL = """\
import graphclinic
graphclinic.setup()
import tensorflow as tf
print("done: TensorFlow", flush=True)

def slope(x):
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = x * x
    return tape.gradient(y, x)

assert float(tf.function(slope, jit_compile=True)(tf.constant(3.0))) == 6.0
print("done: XLA", flush=True)
if graphclinic.tpu.available():
    verdict = graphclinic.tpu.compile(slope, tf.constant(3.0))
    assert verdict.ok, verdict.error
    print("done: TPU compiler", flush=True)
"""
_JAX_TRIAL = """\
import jax
jax.config.update("jax_platforms", "cpu")  # or it would open an attached TPU
assert float(jax.jit(jax.grad(lambda x: x * x))(3.0)) == 6.0
print("done: JAX", flush=True)
"""


@dataclass(frozen=True)
class Check:
    subject: str
    state: str  # "ok", "FAILED", or "absent" for what the course can do without
    detail: str

    def __str__(self) -> str:
        return f"{self.state:<8}{self.subject:<14}" + self.detail.replace("\n", "\n" + " " * 22)


def _pip(command: str) -> str:
    return f'Fix it with: "{sys.executable}" -m pip {command}'


def _packages() -> Check:
    needs = {name: line for name, line in requirements().items() if name != "tensorflow"}
    missing = [name for name in needs if not installed_version(name)]
    if not missing:
        return Check("Packages", "ok", "all are installed")
    remedy = _pip("install " + " ".join(f'"{needs[name]}"' for name in missing))
    if missing == ["jupyterlab"]:  # as on Colab
        return Check("Packages", "absent", f"jupyterlab, which only `start` needs\n{remedy}")
    return Check("Packages", "FAILED", f"missing: {', '.join(missing)}\n{remedy}")


def _notebooks() -> Check:
    try:
        return Check(
            "Notebooks", "ok", f"{len(course_notebooks(course_root()))} in {course_root()}"
        )
    except ClinicError as error:
        return Check("Notebooks", "FAILED", str(error))


def _tensorflow_builds() -> dict[str, str]:
    return {name: version for name in _TENSORFLOWS if (version := installed_version(name))}


def _is_supported(name: str, release: str) -> bool:
    from packaging.requirements import Requirement

    return Requirement(requirements()[name]).specifier.contains(release, prereleases=True)


def _tensorflow_installed() -> Check:
    wanted, found = requirements()["tensorflow"], _tensorflow_builds()
    listed = ", ".join(f"{name} {version}" for name, version in found.items())
    if not found:
        return Check("TensorFlow", "FAILED", "not installed\n" + _pip(f'install "{wanted}"'))
    if len(found) > 1:
        remedy = f"{_pip('uninstall ' + ' '.join(found))}\nand then install one of them."
        return Check("TensorFlow", "FAILED", f"{listed} overwrite each other's files\n{remedy}")
    ((build, release),) = found.items()
    if not _is_supported("tensorflow", release):
        # The same build, because any other would be written over its files.
        remedy = _pip(f'install "{build}{wanted.removeprefix("tensorflow")}"')
        return Check("TensorFlow", "FAILED", f"{listed}, but the course needs {wanted}\n{remedy}")
    return Check("TensorFlow", "ok", listed)


def _reinstall_tensorflow() -> str:
    ((build, release),) = _tensorflow_builds().items()
    # TensorFlow's own requirement allows a NumPy that it cannot import.
    return _pip(f'install --force-reinstall "{requirements()["numpy"]}" "{build}=={release}"')


def _trial(program: str) -> tuple[list[str], str]:
    """The steps that worked, and the last words of the one that did not."""
    # With these, tensorflow-tpu would open the chip, and fail if a notebook holds it.
    variables = {name: os.environ[name] for name in os.environ if name not in TPU_PLUGIN_VARIABLES}
    status, printed = Child.run([sys.executable, "-P", "-c", program], _SECONDS, env=variables)
    if status is None:
        return [], f"no answer within {_SECONDS} s"
    last_words = "\n".join(_STEP.sub("", printed).strip().splitlines()[-3:])
    return _STEP.findall(printed), last_words or f"the process ended with status {status}"


def _tensorflow() -> Iterator[Check]:
    installed = _tensorflow_installed()
    if installed.state != "ok":
        yield installed
        return
    steps, error = _trial(_TRIAL)
    if "TensorFlow" not in steps:
        remedy = _reinstall_tensorflow()
        if os.name == "nt":
            remedy += "\nOn Windows it also needs the Microsoft Visual C++ Redistributable."
        yield Check("TensorFlow", "FAILED", f"{installed.detail} does not load:\n{error}\n{remedy}")
        return
    yield installed
    if "XLA" not in steps:
        flags = [name for name in ("XLA_FLAGS", "TF_XLA_FLAGS") if os.environ.get(name)]
        remedy = f"Unset {' and '.join(flags)}." if flags else "Use TensorFlow's build from PyPI."
        yield Check("XLA", "FAILED", f"{error}\n{remedy}")
        return
    yield Check("XLA", "ok", "compiled and ran a gradient")
    yield _tpu_compiler("TPU compiler" in steps, error)


def _tpu_compiler(compiled: bool, error: str) -> Check:
    from graphclinic.tpu.environment import why_no_compiler

    if compiled:
        return Check("TPU compiler", "ok", "compiled that gradient for a v5e")
    reason = why_no_compiler()
    if installed_version("tensorflow-tpu"):
        reason = (
            "JAX could not compile with the libtpu of tensorflow-tpu. Do not install the tpu extra "
            "here:\nit would replace that libtpu, which TensorFlow needs to reach the chip."
        )
    if not reason:
        return Check("TPU compiler", "FAILED", error + "\n" + _pip('install --upgrade "jax[tpu]"'))
    return Check("TPU compiler", "absent", f"Lessons show recordings instead.\n{reason}")


def _jax() -> Check:
    wanted, release = requirements()["jax"], installed_version("jax") or "0"
    if not _is_supported("jax", release):
        remedy = _pip(f'install "{wanted}"')
        return Check("JAX", "FAILED", f"jax {release}, but the course needs {wanted}\n{remedy}")
    steps, error = _trial(_JAX_TRIAL)
    if "JAX" in steps:
        return Check("JAX", "ok", f"jax {release} compiled and ran a gradient on the CPU")
    # Without their requirements, so that TensorFlow keeps its NumPy.
    remedy = _pip(f'install --force-reinstall --no-deps "jax=={release}" "jaxlib=={release}"')
    return Check("JAX", "FAILED", f"jax {release} does not work:\n{error}\n{remedy}")


def _kernel() -> Check:
    from nbformat.v4 import new_code_cell, new_notebook

    from graphclinic.course.notebook_run import run_notebook

    cell = new_code_cell(
        f"import sys, graphclinic; assert sys.prefix == {sys.prefix!r}, sys.prefix"
    )
    result = run_notebook(new_notebook(cells=[cell]), timeout=_SECONDS)
    if result.status == "passed":
        return Check("Kernel", "ok", "ran a notebook with this Python")
    remedy = _pip("install --upgrade ipykernel papermill")
    return Check("Kernel", "FAILED", f"{result.problem}\n{remedy}")


def _attached_tpu() -> Check:
    from graphclinic.tpu.environment import why_jax_is_too_old
    from graphclinic.tpu.hardware import attached

    if not (chips := attached()):
        return Check("Attached TPU", "absent", 'none; only device="tpu" needs one')
    has_libtpu = installed_version("libtpu")
    if release := installed_version("tensorflow-tpu"):
        route = "TensorFlow"
        # JAX's own libtpu would replace the one that this build needs.
        remedy = None if has_libtpu else _pip(f'install "tensorflow-tpu=={release}"')
    else:
        route = "JAX"
        remedy = why_jax_is_too_old() or (None if has_libtpu else _pip('install "jax[tpu]"'))
    if remedy:
        return Check("Attached TPU", "FAILED", f"{chips}, but nothing to reach it with\n{remedy}")
    return Check("Attached TPU", "ok", f"{chips}, not opened; the {route} route is installed")


def examine() -> Iterator[Check]:
    """A check that depends on a failed one is left out."""
    system = f"{platform.system()} {platform.machine()}"
    yield Check("Python", "ok", f"{platform.python_version()} on {system}, {sys.executable}")
    yield _notebooks()
    yield (packages := _packages())
    if packages.state != "FAILED":
        yield _kernel()
        yield from _tensorflow()
        yield _jax()
        yield _attached_tpu()
