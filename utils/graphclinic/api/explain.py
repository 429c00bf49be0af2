"""Explaining an error from its text alone."""

import traceback

from graphclinic.errors import ClinicError
from graphclinic.faults import faults, pastes
from graphclinic.faults.matching import find_matches
from graphclinic.report.explanation import Explanation, explanation_of, whole_entry


def explain(error_or_text: BaseException | str | bytes) -> Explanation:
    """Find the cause and the fix of an exception, or of a traceback, log, thread or notebook.

    Given a fault's id, show that fault with its broken and its fixed example.
    """
    text = _text(error_or_text)
    if fault := faults().get(text.strip()):
        return whole_entry(fault)
    documents = pastes.documents(text)
    return explanation_of(find_matches(documents), documents)


def _text(given: BaseException | str | bytes) -> str:
    if isinstance(given, BaseException):
        given = "".join(traceback.format_exception(given))
    if not isinstance(given, str | bytes):
        raise ClinicError(
            f"explain takes an exception or the text of one, not a {type(given).__name__}"
        )
    pastes.check_size(len(given))
    text = pastes.decode(given) if isinstance(given, bytes) else given
    if not text.strip():
        raise ClinicError("the input is empty: pass the error's text")
    return text
