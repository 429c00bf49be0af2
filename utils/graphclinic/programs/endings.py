"""How a watched program, or one of its threads, ended, and where its error lies."""

import re
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from graphclinic.errortext import (
    Place,
    core_message,
    error_chain,
    is_user_file,
    python_traceback,
    user_places,
)
from graphclinic.guard import Refusal, refusal_behind
from graphclinic.programs.journal import End, ThreadFailed
from graphclinic.programs.session import Session

if TYPE_CHECKING:  # it imports NumPy, which must not load before the program asks for it
    from graphclinic.engine.observations import Failure

_FRAME = re.compile(r'File "([^"\n]+)", line (\d+), in (\S+)')


def _failure(error: BaseException) -> "Failure":
    from graphclinic.engine.observations import Failure

    if refusal := refusal_behind(error):
        return Failure.refused(refusal)
    places = user_places(error)
    made = _FRAME.findall(str(error).partition("was defined here")[2])
    places += [Place(file, int(line), name) for file, line, name in made if is_user_file(file)][-1:]
    brief = f"{type(error).__name__}: {core_message(error, 300)}"
    from_kernel = hasattr(error, "error_code")
    return Failure(
        "memory" if isinstance(error, MemoryError) else "raised",
        brief,
        f"{type(error).__name__}: {error}",
        tuple(places),
        from_kernel,
        traceback=python_traceback(error),
    )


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

    @session.harmless
    def note(error: BaseException | None) -> None:
        if isinstance(error, Exception):
            session.journal.write(ThreadFailed(ending(session, error)))

    def hook(details: threading.ExceptHookArgs) -> None:
        show(details)
        note(details.exc_value)

    threading.excepthook = hook
    try:
        yield
    finally:
        if threading.excepthook is hook:
            threading.excepthook = show
