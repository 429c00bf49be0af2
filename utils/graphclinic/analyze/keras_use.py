"""The worker's tasks that ask whether a function is a Keras model, or trains or evaluates one."""

from contextlib import suppress
from typing import Any
from unittest.mock import patch


class _LoopReached(BaseException):
    """Ends the call, so that no time is spent on training."""


def is_model(packed: bytes) -> bool:
    import keras

    from graphclinic.engine.subject import Subject

    function = Subject(packed).fn
    return isinstance(getattr(function, "__self__", function), keras.Model)


def loop_called(packed: bytes) -> str | None:
    """Returns "fit" or "evaluate" if the function calls one of them outside any graph."""
    import keras
    import tensorflow as tf

    from graphclinic.engine.subject import Subject

    subject, called = Subject(packed), []

    def stopping_at(name: str) -> Any:
        def stop(*args: Any, **kwargs: Any) -> None:
            if tf.executing_eagerly():
                called.append(name)
            raise _LoopReached

        return patch.object(keras.Model, name, stop)

    # The diagnosis reports any error of the function itself.
    with stopping_at("fit"), stopping_at("evaluate"), suppress(_LoopReached, Exception, SystemExit):
        subject.fn(*subject.calls[0], **subject.kwargs)
    return called[0] if called else None
