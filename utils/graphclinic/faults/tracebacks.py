"""Cut text into errors, and find the user's own frames in one."""

import re
import string
from dataclasses import dataclass


def _wrapped_anywhere(phrase: str) -> str:
    return r"\s{0,80}".join(re.escape(letter) for letter in phrase if letter != " ")


_LINKS = (
    "During handling of the above exception, another exception occurred",
    "The above exception was the direct cause of the following exception",
)
_TRACEBACK = _wrapped_anywhere("Traceback (most recent call last)")
DIVIDER = re.compile("|".join([_TRACEBACK, *map(_wrapped_anywhere, _LINKS)]))
RAISED = re.compile(r"(?:Error|Exception): ")
OP_STACK = re.compile(_wrapped_anywhere("Stack trace for op definition"))
_FILE, _LINE = _wrapped_anywhere('File "'), _wrapped_anywhere('", line')
FRAME = re.compile(
    "|".join(
        (
            # Python
            rf'{_FILE}([^"]{{1,400}}){_LINE}\s{{0,80}}(\d{{1,7}}(?:\n\d{{1,6}}(?=\n?,))?)',
            # IPython 8 and later
            r"(?:Cell|Input)\s(In\s?\[\d{1,7}\]),\s{1,80}line\s{1,80}(\d{1,7})",
            r'File\s([^\n"]{1,400}?):(\d{1,7})(?=,\s{1,80}in\s|\n)',
            # AutoGraph before TensorFlow 2.7, and pytest
            r"(?<!\S)(\S{1,400}(?:\.py|>)):(\d{1,7})(?::? |\n)",
            # IPython 7, whose line number comes with an arrow further down
            r"^ {0,8}(\S[^\n]{0,400}?(?:\.py|>))\sin\s(?=[\w<])()",
        )
    ),
    re.MULTILINE,
)
ARROW = re.compile(r"-> {0,8}(\d{1,7}) ([^\n]*)")
FRAME_TAIL = re.compile(r"\A,\s*in\s+\S+(?:\s+\*+)?")
LIBRARY = re.compile(
    r"(?:site|dist)-packages|(?:^|/)lib/python\d|/Python\d*/Lib/|(?:^|/)runpy\.py"
    # The debuggers of PyCharm and VS Code, but no user or project that is called pydev.
    r"|/helpers(?:-pro)?/pydev/|/_vendored/pydevd/|(?:^|/)_pydevd?_\w+/|(?:^|/)pydevd\.py$"
    r"|(?:^|/)tensorflow(?:_core)?/(?:python|core|compiler)/|(?:^|/)(?:tf_)?keras/src/"
    r"|__autograph_generated_file|/tmp\w{8}\.py$|^<(?:frozen|string|__array)|/utils/graphclinic/",
    re.IGNORECASE,
)
READ_FOR_FRAMES = 100_000  # characters at each end of an error
LONGEST_CODE = 400


@dataclass(frozen=True)
class Raised:
    """One error with its traceback, or the text between two."""

    text: str
    has_traceback: bool
    chain: int  # shared by errors of which one led to the next

    @property
    def message(self) -> str:
        """Without the frames, whose library source may quote other errors."""
        raised = RAISED.search(self.text) if self.has_traceback else None
        if not raised:
            return self.text
        before = self.text[: raised.start()].rstrip(string.ascii_letters)
        return self.text[len(before) :]


@dataclass(frozen=True)
class Frame:
    file: str
    line: int
    code: str


def split_errors(documents: list[str]) -> list[Raised]:
    errors: list[Raised] = []
    chain = 0
    for text in documents:
        chain += 1
        start, has_traceback, linked = 0, False, False
        for divider in DIVIDER.finditer(text):
            is_traceback = divider[0].endswith(")")
            if not (linked and is_traceback):
                errors.append(Raised(text[start : divider.start()], has_traceback, chain))
                chain += is_traceback
            start, has_traceback, linked = divider.end(), is_traceback, not is_traceback
        errors.append(Raised(text[start:], has_traceback, chain))
    return errors


def shortened(text: str) -> str:
    if len(text) <= 2 * READ_FOR_FRAMES:
        return text
    return f"{text[:READ_FOR_FRAMES]}\n{text[-READ_FOR_FRAMES:]}"


def user_frames(text: str) -> list[Frame]:
    """The frames outside libraries, the innermost last."""
    # XLA prints a stack for the op, and then one for each loop around it.
    text = "\n".join(OP_STACK.split(shortened(text), maxsplit=2)[:2])
    found = list(FRAME.finditer(text))
    frames = []
    for frame, following in zip(found, [*found[1:], None], strict=False):
        file, number = (group for group in frame.groups() if group is not None)
        file = re.sub(r"\s*\n\s*", "", file)
        if LIBRARY.search(file.replace("\\", "/")):
            continue
        below = text[frame.end() : following.start() if following else None][:2000]
        if raised := RAISED.search(below):
            below = below[: raised.start()]
        if arrow := ARROW.search(below):
            number, below = number or arrow[1], arrow[2]
        if number:
            code = " ".join(FRAME_TAIL.sub("", below).split())[:LONGEST_CODE]
            frames.append(Frame(file, int(number.replace("\n", "")), code))
    return frames
