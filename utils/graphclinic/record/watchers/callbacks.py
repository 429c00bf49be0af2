"""Watching the variables that a program's Keras callbacks hold."""

import inspect
import weakref
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

from graphclinic.engine.subject import definition_of
from graphclinic.errortext import Place
from graphclinic.record.session import Session
from graphclinic.tfcompat.lazy import keras, tf
from graphclinic.tfcompat.private import Listener


@dataclass(frozen=True)
class VariableBecameTensor:
    """An attribute of a callback held a variable when the last epoch began."""

    attribute: str
    method: Place  # one of the callback's own


class Callbacks:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._held = weakref.WeakKeyDictionary[Any, set[str]]()

    def listeners(self) -> dict[str, Listener]:
        return {"epoch.begin": self._note_epoch}

    def _note_epoch(self, proceed: Any, callback_list: Any, *args: Any, **kwargs: Any) -> Any:
        for callback in callback_list.callbacks:
            methods = filter(inspect.isfunction, vars(type(callback)).values())
            place = next(filter(None, map(definition_of, methods)), None)
            if not (place and isinstance(callback, Hashable)):
                continue
            now, variables = vars(callback), tf.Variable | keras.Variable
            for name in self._held.get(callback, ()):
                if isinstance(now.get(name), tf.Tensor):
                    self._session.write(VariableBecameTensor(name, place))
            self._held[callback] = {name for name in now if isinstance(now[name], variables)}
        return proceed(callback_list, *args, **kwargs)
