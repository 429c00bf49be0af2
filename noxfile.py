"""What is too slow for `.ci/run`: `nox`, or one session as `nox -s "course-3.11(2.19.1)"`."""

import tomllib
from pathlib import Path

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.envdir = ".nox/essais à part"  # every session also tries a path with spaces and accents

RELEASES = {"2.19.1": "==2.19.1", "2.20": "==2.20.*", "2.21": "==2.21.*", "newest": ""}
# Without bytecode every kernel takes several times as long to import TensorFlow.
COMPILED = {"UV_COMPILE_BYTECODE": "1"}


def _numpy_requirement() -> str:
    """uv upgrades TensorFlow's requirements too, and would take a NumPy that it cannot import."""
    project = tomllib.loads(Path("pyproject.toml").read_text(encoding="utf-8"))["project"]
    return next(need for need in project["dependencies"] if need.startswith("numpy"))


@nox.session(python=["3.11", "3.13"])
@nox.parametrize("release", list(RELEASES), ids=list(RELEASES))
def course(session: nox.Session, release: str) -> None:
    """Lessons, solutions and the catalogue, on one release of TensorFlow."""
    if (release, session.python) == ("2.19.1", "3.13"):
        session.skip("TensorFlow 2.19.1 has no wheel for Python 3.13")
    session.install("--editable", ".[dev]", f"tensorflow{RELEASES[release]}", env=COMPILED)
    if release == "newest":  # past the upper bound too, to hear of trouble early
        session.install("--upgrade", "tensorflow", _numpy_requirement(), env=COMPILED)
    # papermill and not nbval: releases word their errors differently, and cells assert the rest.
    session.run("graphclinic", "validate", "--jobs", "2", "notebooks", "solutions")
    session.run("pytest", "-q", "-n", "2", "--dist", "loadfile", "tests/faults")


@nox.session
@nox.parametrize("source", ["wheel", "git"], ids=["wheel", "git"])
def installed(session: nox.Session, source: str) -> None:
    """The commands, from a plain install. "git" takes the last commit."""
    requirement = f"git+{Path.cwd().as_uri()}"
    if source == "wheel":
        folder = Path(session.create_tmp())
        session.install("hatchling")
        session.run_install("python", "-m", "hatchling", "build", "-t", "wheel", "-d", str(folder))
        requirement = str(max(folder.glob("*.whl")))
    session.install(requirement, env=COMPILED)
    steps = ["doctor", "start", "check", "diagnose", "grade"]
    steps += ["notebooks/01_slice_gradients.ipynb", "solutions/05_while_loop.ipynb"]
    session.run("python", "tools/rehearse/new_user.py", *steps)
