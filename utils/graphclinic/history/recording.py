"""Running a case's scripts on their old release, and keeping what they printed.

`python -m graphclinic.history.recording [CASE...]` renews the shipped recordings.
"""

import hashlib
import json
import platform
import re
import sys
from dataclasses import asdict, dataclass
from pathlib import Path

from graphclinic.errors import ClinicError
from graphclinic.history.cases import CASES, ROLES, Case, find_case
from graphclinic.history.environments import Progress, clean_variables, python_for
from graphclinic.processes import Child
from graphclinic.processes.scratch import temporary_folder

_SCRIPT_SECONDS = 600
_VERSIONS = "import platform, tensorflow as tf; print(tf.__version__, platform.python_version())"


@dataclass(frozen=True)
class Run:
    script_sha256: str
    exit_status: int
    output: str


@dataclass(frozen=True)
class Recording:
    tensorflow: str  # as the environment itself reports it
    python: str
    system: str
    broken: Run
    fixed: Run


def fingerprint(script: str) -> str:
    return hashlib.sha256(script.encode()).hexdigest()


def scrub(text: str, prefix: Path, folder: Path) -> str:
    """Take this machine's paths out of a traceback."""
    for root in {prefix, prefix.resolve()}:
        library = re.escape(str(root)) + r"[/\\](lib/python[\d.]+|Lib)([/\\]site-packages)?"
        text = re.sub(library, "...", text).replace(str(root), "...")
    for name in sorted({str(folder), str(folder.resolve())}, key=len, reverse=True):
        text = re.sub(re.escape(name) + r"[/\\]?", "", text)
    return text


def _execute(python: Path, folder: Path, *arguments: str) -> tuple[int, str]:
    quiet = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore", "CUDA_VISIBLE_DEVICES": "-1"}
    variables = clean_variables() | quiet | dict.fromkeys(("TMPDIR", "TEMP"), str(folder))
    command = [str(python), "-u", *arguments]
    status, printed = Child.run(command, _SCRIPT_SECONDS, cwd=folder, env=variables)
    if status is None:
        raise ClinicError(f"{arguments[-1]} did not end within {_SCRIPT_SECONDS} s")
    prefix = python.parent.parent if python.parent.name == "bin" else python.parent
    return status, scrub(printed, prefix, folder).strip()


def run_live(case: Case, progress: Progress) -> Recording:
    python = python_for(case, progress)
    runs = []
    with temporary_folder() as folder:
        status, versions = _execute(python, folder, "-c", _VERSIONS)
        if status:
            raise ClinicError(
                f"TensorFlow no longer loads in {python}. Delete that environment, and it is "
                f"built again. It said:\n{versions}"
            )
        for role in ROLES:
            progress(f"Running {role}.py on TensorFlow {case.release}")
            script = case.script(role)
            (folder / f"{role}.py").write_text(script, encoding="utf-8")
            runs.append(Run(fingerprint(script), *_execute(python, folder, f"{role}.py")))
    tensorflow, python_version = versions.split()[-2:]
    system = f"{platform.system()} {platform.machine()}"
    return Recording(tensorflow, python_version, system, *runs)


def _path(case: Case) -> Path:
    return Path(__file__).parent / "recordings" / f"{case.name}.json"


def shipped(case: Case) -> Recording:
    """The recording that came with the package. It must be of the scripts as they are now."""
    stored = json.loads(_path(case).read_text(encoding="utf-8"))
    runs = [Run(**stored[role]) for role in ROLES]
    for role, run in zip(ROLES, runs, strict=True):
        if run.script_sha256 != fingerprint(case.script(role)):
            raise ClinicError(
                f"{case.name}/{role}.py has changed since it was recorded. Record it again with "
                f"`python -m graphclinic.history.recording {case.name}`."
            )
    return Recording(stored["tensorflow"], stored["python"], stored["system"], *runs)


def surprise(case: Case, recording: Recording) -> str | None:
    """How a run departs from the case's story, if it does."""
    if recording.fixed.exit_status:
        return "fixed.py failed"
    if case.reproduces and not recording.broken.exit_status:
        return "broken.py did not fail"
    if not case.reproduces and recording.broken.exit_status:
        return "broken.py failed, which it has never done before"
    return None


def main(names: list[str]) -> int:
    for case in [find_case(name) for name in names] or CASES:
        recording = run_live(case, print)
        if problem := surprise(case, recording):
            print(recording.broken.output, recording.fixed.output, sep="\n\n", file=sys.stderr)
            print(f"{case.name} was not recorded: {problem}", file=sys.stderr)
            return 1
        text = json.dumps({"format": 1, **asdict(recording)}, indent=1, ensure_ascii=False)
        _path(case).write_text(text + "\n", encoding="utf-8")
    return 0


if __name__ == "__main__":
    raise SystemExit(main(sys.argv[1:]))
