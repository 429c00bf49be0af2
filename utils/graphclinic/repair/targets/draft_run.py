"""In the watched process, before the program starts: put a draft in place of its source."""

import random
from contextlib import ExitStack
from typing import Any

import wrapt

from graphclinic.engine import drafts
from graphclinic.record.session import Session
from graphclinic.repair.targets.helper_calls import Copier

_UNTIL_THE_END = ExitStack()


def prepare(session: Session, lines: list[list[Any]] | None) -> None:
    """If `lines` is given, the calls that run those lines are copied into the recording."""
    _UNTIL_THE_END.enter_context(drafts.read_if_asked())
    # So that two runs start alike. A seed for TensorFlow would change how its pipelines draw.
    random.seed(0)
    wrapt.register_post_import_hook(lambda module: module.seed(0), "numpy.random")
    if lines:
        copier = Copier(lines, session.recording.folder, session.recording.write)
        wrapt.register_post_import_hook(
            lambda _: _UNTIL_THE_END.enter_context(copier.watching_tf_functions()), "tensorflow"
        )
        _UNTIL_THE_END.enter_context(copier.tracing())
