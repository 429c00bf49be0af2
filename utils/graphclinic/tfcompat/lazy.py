"""TensorFlow and Keras, imported when one of their attributes is first used.

A module that defines an event type next to its hooks is also imported by the process that analyzes
the events. That process never needs TensorFlow, whose import takes seconds.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__all__ = ["keras", "tf"]


class _LazyModule:
    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        value = vars(self)[attribute] = getattr(import_module(self._name), attribute)
        return value


if TYPE_CHECKING:
    import keras
    import tensorflow as tf
else:
    keras, tf = _LazyModule("keras"), _LazyModule("tensorflow")
