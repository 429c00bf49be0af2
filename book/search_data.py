"""The catalogue and the patterns of `explain`, as a script for the book's search."""

import json
import re
import tomllib
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from graphclinic.faults import Fault, matching, pastes, phrases, tracebacks

_PATTERNS = {
    pastes: ("COLOUR", "ESCAPE", "LINE_TAG", "TAG", "ENTITY", "PREFIX"),
    tracebacks: ("DIVIDER", "RAISED", "OP_STACK", "FRAME", "ARROW", "FRAME_TAIL", "LIBRARY"),
    matching: ("KERNEL_RAN", "XLA_RAN"),
}


def _in_javascript(pattern: re.Pattern[str]) -> tuple[str, str]:
    """Its source and its flags."""
    source = pattern.pattern.replace(r"\A", r"(?<![\s\S])")
    if pattern.flags & re.VERBOSE:
        source = re.sub(r"(\\.|\[(?:\\.|[^\]])*\])|\s", lambda found: found[1] or "", source)
    return source, "i" * bool(pattern.flags & re.I) + "m" * bool(pattern.flags & re.M)


def _fragments(message: str) -> list[str]:
    return [fragment.decode() for fragment in phrases.fragments(message)]


def _entry(fault: Fault) -> dict[str, Any]:
    as_they_are = ("id", "title", "family", "symptom", "cause", "fix", "culprit", "likelihood")
    flags = ("fallback", "red_herring", "needs_a_run", "only_xla", "needs_its_line", "is_ambiguous")
    return {name: getattr(fault, name) for name in as_they_are + flags} | {
        "messages": [
            {"kind": kind, "fragments": _fragments(message)}
            for kind in matching.KINDS
            for message in getattr(fault, kind)
        ],
        "quoted": " ".join(fault.messages + fault.warnings),
        "clues": list(map(_fragments, fault.clues)),
        "failing_line": fault.failing_line,
    }


def _any_of(expressions: list[str]) -> str:
    """One regular expression that matches any of them at the start of a word."""
    return rf"\b(?:{'|'.join(expressions)})"


def script(entries: Iterable[Fault]) -> str:
    words = tomllib.loads(Path(__file__).with_name("synonyms.toml").read_text(encoding="utf-8"))
    catalogue = {
        "faults": list(map(_entry, entries)),
        "patterns": {
            name: _in_javascript(getattr(module, name))
            for module, names in _PATTERNS.items()
            for name in names
        },
        "phrases": {
            "otherFrameworks": list(map(_fragments, matching.OTHER_FRAMEWORKS)),
            "signsOfTracing": list(map(_fragments, matching.SIGNS_OF_TRACING)),
        },
        "escaped": pastes.ESCAPED,
        "lookalikes": pastes.LOOKALIKES,
        "limits": {
            "input": pastes.LARGEST_INPUT,
            "prefix": pastes.LONGEST_PREFIX,
            "gap": phrases.LONGEST_GAP,
            "frames": tracebacks.READ_FOR_FRAMES,
            "code": tracebacks.LONGEST_CODE,
            "errors": matching.MOST_ERRORS,
        },
        "filler": words["filler"].split(),
        "synonyms": [(name, _any_of(group)) for name, group in words["synonyms"].items()],
    }
    return f"const CATALOGUE = {json.dumps(catalogue)};\n"
