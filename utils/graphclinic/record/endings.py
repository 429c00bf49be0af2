"""How a watched program, or one of its threads, ended, and where its error lies."""

import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

from graphclinic.errortext import (
    defined_at,
    error_chain,
)
from graphclinic.guard import Refusal
from graphclinic.record.recording import End
from graphclinic.record.session import Session
from graphclinic.tfcompat import hooks

if TYPE_CHECKING:  # it imports NumPy, which must not load before the program asks for it
    from graphclinic.engine.observations import Failure


@dataclass(frozen=True)
class ThreadFailed:
    end: End


def _failure(error: BaseException) -> "Failure":
    from graphclinic.engine.observations import Failure

    failure = Failure.of(error)
    made_at = defined_at(failure.text)  # the line that made a tensor which is out of scope
    return replace(failure, places=(*failure.places, made_at)) if made_at else failure


def refused(session: Session, refusal: Refusal) -> End:
    from graphclinic.engine.observations import Failure

    return End("refused", session.now, Failure.refused(refusal))


def ending(session: Session, error: BaseException | None) -> End:
    now, used = session.now, "tensorflow" in sys.modules
    if error is None or (isinstance(error, SystemExit) and not error.code):
        return End("finished", now, used_tensorflow=used)
    if isinstance(error, KeyboardInterrupt):
        return End("interrupted", now, used_tensorflow=used)
    if isinstance(error, SystemExit):
        # Many programs catch their error, log it, and exit with a failing status.
        status = error.code if isinstance(error.code, int) else 1
        error = error.__context__ or (session.raised[0] if session.raised else None)
        if not isinstance(error, Exception):
            return End("finished", now, used_tensorflow=used, status=status)
    failure = _failure(error)
    if failure.refusal:
        return End("refused", now, failure)
    if session.raised and session.raised[0] in error_chain(error):
        _, part, moment = session.raised
        return End("raised", moment, failure, part.key, used)
    return End("raised", now, failure, None, used)


@contextmanager
def watching_threads(session: Session) -> Iterator[None]:
    """An error in a thread is printed, but does not change the program's exit status."""
    show = threading.excepthook

    def hook(details: threading.ExceptHookArgs) -> None:
        show(details)
        if isinstance(details.exc_value, Exception):
            with hooks.own_code():
                session.write(ThreadFailed(ending(session, details.exc_value)))

    threading.excepthook = hook
    try:
        yield
    finally:
        if threading.excepthook is hook:
            threading.excepthook = show
