"""The reasons for which an analysis is incomplete."""

import re
from dataclasses import dataclass

from graphclinic.engine.observations import Failure
from graphclinic.guard import Refusal
from graphclinic.messages import Message

# How TensorFlow says that an op, or this use of it, has no kernel for a CPU.
_NOT_ON_A_CPU = re.compile(
    r"only supports? .{0,40}\b(NHWC|NDHWC|CPU)\b|not (yet )?(supported|implemented) on (the )?CPU"
    r"|(Could not find device for node|No OpKernel was registered)(?s:.*)device='[GT]PU'"
    r"(?s:(?!.*device='CPU'))|/device:[GT]PU:\d+ unknown device",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Gap:
    """A question that went unanswered. `traceback` is set if an ordinary Python error was why."""

    reason: Message
    next_step: Message
    traceback: str = ""


INTERRUPTED = Gap(Message("interrupted"), Message("let_it_finish"))


def own_failure(reason: Message) -> Gap:
    return Gap(reason, Message("run_doctor"))


def other_backend(backend: str) -> Gap:
    return Gap(Message("other_backend", backend=backend), Message("set_backend"))


def refused(opening: Message, refusal: Refusal) -> Gap:
    reason = Message("refused", opening=opening, action=refusal.action)
    return Gap(reason, Message("avoid_refusal", kind=refusal.kind))


def unfinished(opening: Message, failure: Failure) -> Gap:
    """A run that ended without showing anything about the code. `opening` says which run."""
    if failure.refusal:
        return refused(opening, failure.refusal)
    if failure.kind == "timeout":
        return Gap(Message("timed_out", opening=opening, failure=failure), Message("allow_time"))
    if failure.kind == "memory":
        return Gap(Message("no_memory", opening=opening, failure=failure), Message("allow_memory"))
    return own_failure(Message("failed", opening=opening, error=failure.brief))


def python_error(subject: Message, failure: Failure) -> Gap:
    reason = Message("python_error", subject=subject, failure=failure)
    return Gap(reason, Message("fix_the_error"), failure.traceback)


def is_about_the_cpu(failure: Failure) -> bool:
    return failure.from_kernel and bool(_NOT_ON_A_CPU.search(failure.text))
