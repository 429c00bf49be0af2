"""An old TensorFlow release in an environment of its own, built once and kept."""

import os
import platform
import shutil
from collections.abc import Callable
from pathlib import Path

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from graphclinic.errors import ClinicError
from graphclinic.history.cases import Case
from graphclinic.processes import Child

Progress = Callable[[str], None]

_TOOLS = ("micromamba", "mamba", "conda")


def cache_folder() -> Path:
    chosen = os.environ.get("GRAPHCLINIC_CACHE")
    return (Path(chosen).absolute() if chosen else user_cache_path("graphclinic")) / "releases"


def clean_variables() -> dict[str, str]:
    """Our variables, less those that would mix today's Python or TensorFlow into the old one."""
    misleading = ("PYTHON", "TF_", "XLA_", "KERAS_", "PIP_USER", "PIP_TARGET", "PIP_PREFIX")
    kept = {name: value for name, value in os.environ.items() if not name.startswith(misleading)}
    return kept | {
        "PYTHONNOUSERSITE": "1",
        "PYTHONIOENCODING": "utf-8",
        "PIP_REQUIRE_VIRTUALENV": "0",
    }


def _find_tool() -> str:
    # After `shell init` these are shell functions, and only a variable names the program.
    for name in (*_TOOLS, os.environ.get("MAMBA_EXE"), os.environ.get("CONDA_EXE")):
        if name and (found := shutil.which(name)):
            return found
    raise ClinicError(
        "--live needs micromamba, mamba or conda to install an old Python, and none is on PATH. "
        "Without --live you get the recording."
    )


def _step(what: str, command: list[str]) -> None:
    status, printed = Child.run(command, env=clean_variables())
    if status:
        last_lines = "\n".join(f"  {line}" for line in printed.strip().splitlines()[-8:])
        raise ClinicError(
            f"could not {what}:\n{last_lines}\n"
            "This needs a network, and a release that was built for this system. "
            "No part of the environment was kept. Without --live you get the recording."
        )


def _build(case: Case, prefix: Path, python: Path, progress: Progress) -> None:
    if platform.machine().lower() not in ("x86_64", "amd64"):
        raise ClinicError(
            f"{case.package} {case.release} was built for x86-64 only, and this machine is "
            f"{platform.machine()}. Without --live you get the recording."
        )
    tool = _find_tool()
    progress(f"Building an environment of up to 1.5 GB in {prefix}")
    progress(f"[1/3] Python {case.python}, from conda-forge with {Path(tool).stem}")
    channel = ["--override-channels", "-c", "conda-forge"]
    _step(
        f"install Python {case.python}",
        [tool, "create", "-y", "-p", str(prefix), *channel, f"python={case.python}", "pip"],
    )
    progress(f"[2/3] {' '.join(case.requirements)}, with pip")
    pip = [str(python), "-m", "pip", "install", "--prefer-binary", "--no-compile"]
    _step(f"install {case.package} {case.release}", [*pip, *case.requirements])
    progress("[3/3] Checking that it loads")
    _step(f"import {case.package} {case.release}", [str(python), "-c", "import tensorflow"])


def python_for(case: Case, progress: Progress) -> Path:
    """The interpreter that has this case's release, building its environment if need be."""
    prefix = cache_folder() / f"{case.package}-{case.release}"
    python = prefix / ("python.exe" if os.name == "nt" else "bin/python")
    # A conda environment cannot be moved into place, so a file written last marks it complete.
    marker = prefix / "graphclinic-complete"
    recipe = " ".join((case.python, *case.requirements)).encode()
    prefix.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(f"{prefix}.lock")
    try:
        lock.acquire(timeout=0)
    except Timeout:
        progress("Waiting for another replay, which is building the same environment")
        lock.acquire()
    try:
        if not (marker.is_file() and marker.read_bytes() == recipe and python.exists()):
            shutil.rmtree(prefix, ignore_errors=True)
            try:
                _build(case, prefix, python, progress)
                marker.write_bytes(recipe)
            except BaseException:
                shutil.rmtree(prefix, ignore_errors=True)
                raise
    finally:
        lock.release()
    return python
