"""The learner's progress on disk."""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_data_path

from graphclinic.errors import ClinicError
from graphclinic.exercises.verdict import Status
from graphclinic.paths import STATE_FOLDER, current_workspace, write_whole


def location(workspace: Path | None = None) -> Path:
    """Each workspace has its own. Labs outside any, as in a checkout, share the user's."""
    if workspace := workspace or current_workspace():
        return workspace / STATE_FOLDER / "progress.json"
    return user_data_path("graphclinic", appauthor=False) / "progress.json"


def _load(path: Path) -> dict[str, Any]:
    damaged = ClinicError(f"{path} is damaged, and was left as it is. Move it away to start afresh")
    try:
        stored = json.loads(path.read_bytes())
    except FileNotFoundError:
        return {"format": 1, "exercises": {}}
    except ValueError:
        raise damaged from None
    if not isinstance(stored, dict) or type(stored.get("format")) is not int:
        raise damaged
    if stored["format"] > 1:
        raise ClinicError(f"{path} was written by a newer Graph Clinic. Upgrade to use it")
    entries = stored.get("exercises")
    if not isinstance(entries, dict) or not all(
        isinstance(entry, dict) and entry.get("status") in ("right", "wrong")
        for entry in entries.values()
    ):
        raise damaged
    counts = stored.get("resets", {})
    if not isinstance(counts, dict) or not all(type(count) is int for count in counts.values()):
        raise damaged
    return stored


def read(path: Path | None = None) -> dict[str, Status]:
    entries = _load(path or location())["exercises"]
    return {exercise: entry["status"] for exercise, entry in entries.items()}


def resets(exercise: str) -> int:
    """How often this exercise's lab has been reset."""
    return int(_load(location()).get("resets", {}).get(exercise, 0))


@contextmanager
def _editing(path: Path) -> Iterator[dict[str, Any]]:
    path.parent.mkdir(parents=True, exist_ok=True)  # for the lock
    try:
        with FileLock(f"{path}.lock", timeout=20):  # several labs may be open at once
            stored = _load(path)
            yield stored
            write_whole(path, json.dumps(stored, indent=1).encode())
    except Timeout:
        raise ClinicError(f"another program keeps {path} locked") from None


def update(changes: Mapping[str, Status], path: Path | None = None) -> None:
    with _editing(path or location()) as stored:
        for exercise, status in changes.items():
            if status == "not attempted":
                stored["exercises"].pop(exercise, None)
            else:
                stored["exercises"].setdefault(exercise, {})["status"] = status


def reset(exercises: Iterable[str], path: Path) -> None:
    """Forget the verdicts, and leave a count by which a running kernel can tell."""
    with _editing(path) as stored:
        counts = stored.setdefault("resets", {})
        for exercise in exercises:
            stored["exercises"].pop(exercise, None)
            counts[exercise] = counts.get(exercise, 0) + 1
