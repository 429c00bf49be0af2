"""Graph Clinic: find out why TensorFlow code breaks as a graph, in its gradient or under XLA."""

from importlib import import_module
from typing import Any

__version__ = "0.1.0"

# Loaded on first use, so that `import graphclinic` is quick and leaves TensorFlow alone.
_HOMES = {
    "compare": "graphclinic.api.fix",
    "diagnose": "graphclinic.api.diagnose",
    "diagnose_calls": "graphclinic.api.diagnose",
    "expect_error": "graphclinic.notebook.expected",
    "explain": "graphclinic.api.explain",
    "fix": "graphclinic.api.fix",
    "load_ipython_extension": "graphclinic.api.extension",
    "replay": "graphclinic.history.replaying",
    "setup": "graphclinic.course.session",
    "stages": "graphclinic.stageview.api",
    "unload_ipython_extension": "graphclinic.api.extension",
}
__all__ = [
    "compare",
    "diagnose",
    "diagnose_calls",
    "expect_error",
    "explain",
    "fix",
    "replay",
    "setup",
    "stages",
]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("exercises", "notebook", "ops", "tpu"):
        return import_module(f"graphclinic.{name}")
    raise AttributeError(f"module 'graphclinic' has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
