"""Turn what people paste or save into plain text."""

import html
import json
import re
from collections import Counter
from contextlib import suppress
from typing import Any

from graphclinic import decoding
from graphclinic.errors import ClinicError
from graphclinic.notebook_files import NotANotebook, parse_notebook

LARGEST_INPUT = 10_000_000  # bytes, or characters

_NOT_TEXT = re.compile(r"[\x00-\x06\x0e-\x1a]")
# The escape character is often lost or replaced on the way through a clipboard.
COLOUR = re.compile(
    r"\x1b\[[0-9;?]{0,40}[A-Za-z]|\x1b\][^\x07\x1b]{0,2000}(?:\x07|\x1b\\)"
    r"|(?:\^\[|[\ufffd\u241b\u2190])?\[\d[0-9;]{0,40}m"
)
ESCAPE = re.compile(r"""\\(?:[nrt"'\\]|u001[bB]|x1[bB]|033)""")
ESCAPED = {"n": "\n", "r": "", "t": "\t", '"': '"', "'": "'", "\\": "\\"}
LINE_TAG = re.compile(r"<br ?/?>|</(?:p|div|li|pre|tr)>", re.IGNORECASE)
TAG = re.compile(
    r"</?(?:a|b|i|p|em|ul|ol|li|tr|td|div|pre|code|font|span|strong|blockquote)(?: [^<>]{0,500})?>",
    re.IGNORECASE,
)
ENTITY = re.compile(r"&#?\w{1,8};")
LOOKALIKES = {
    "\u2018": "'",
    "\u2019": "'",
    "\u201c": '"',
    "\u201d": '"',
    "\xa0": " ",
    "\u2028": "\n",
    "\ufeff": "",
    "\r": "\n",
}
PREFIX = re.compile(
    r"""^(?:[ \t]{0,8}(?:
        >
      | \[?\d{4}-\d\d-\d\d[T ]\d\d:\d\d:\d\d(?:[.,]\d{1,9})?(?:Z|[+-]\d\d:?\d\d)?\]?:?
      | \[?(?:DEBUG|INFO|WARNING|ERROR|CRITICAL)\]?(?::[\w.]{1,40}:|:|(?=\s))
      | E(?=[ ]{3})
    )){1,8}""",
    re.MULTILINE | re.VERBOSE,
)
LONGEST_PREFIX = 10  # words


def check_size(size: int) -> None:
    if size > LARGEST_INPUT:
        raise ClinicError("the input is over 10 MB, which is too large: pass only the error")


def decode(content: bytes) -> str:
    text = decoding.decode(content).text
    if len(_NOT_TEXT.findall(text[:4096])) > len(text[:4096]) / 20:
        raise ClinicError("the input is not text: pass a traceback, a log or a saved notebook")
    return text


def documents(text: str) -> list[str]:
    """The separate texts in a paste, cleaned: one, or a notebook's outputs, or a thread's posts."""
    text = text.lstrip("\ufeff")
    return [_clean(document) for document in dict.fromkeys(_unpack(text))]


def _unpack(text: str) -> list[str]:
    if not text.lstrip().startswith(("{", "[", '"')):
        return [text]
    with suppress(NotANotebook, RecursionError):
        return _notebook_outputs(parse_notebook(text).cells)
    try:
        try:
            content = json.loads(text, strict=False)
        except ValueError:  # perhaps a log with one record a line
            content = [json.loads(line) for line in text.split("\n") if line.strip()]
            lines = (max(_strings(record), key=_wordiness, default="") for record in content)
            return ["\n".join(line.rstrip("\n") for line in lines)]
        return _strings(content)
    except (ValueError, RecursionError):
        return [text]


def _wordiness(text: str) -> tuple[int, int]:
    return text.count(" "), len(text)


def _strings(content: Any) -> list[str]:
    if isinstance(content, str):
        return [content]
    if isinstance(content, dict):
        return [text for value in content.values() for text in _strings(value)]
    if not isinstance(content, list):
        return []
    if all(isinstance(line, str) for line in content):
        return ["\n".join(line.removesuffix("\n") for line in content)]
    return [text for value in content for text in _strings(value)]


def _notebook_outputs(cells: list[Any]) -> list[str]:
    """Errors first. Source and prose are left out: they may name errors that never happened."""
    errors, printed = [], []
    for cell in cells:
        for output in cell.outputs if cell.cell_type == "code" else ():
            if output.get("output_type") == "error":
                last_line = f"{output.get('ename')}: {output.get('evalue')}"
                errors.append("\n".join(_strings(output.get("traceback"))) or last_line)
            else:
                printed += _strings(output.get("text"))
    return errors + printed


def _clean(text: str) -> str:
    escaped_lines = text.count("\\n ") + text.count('\\n"')
    if escaped_lines > text.count("\n") / 4 or 'File \\"' in text:  # a repr, or cut-off JSON
        text = ESCAPE.sub(lambda found: ESCAPED.get(found[0][1], "\x1b"), text)
    if "</" in text or "<br" in text:
        text = TAG.sub("", LINE_TAG.sub("\n", text))
    text = ENTITY.sub(lambda found: html.unescape(found[0]), text)
    text = COLOUR.sub("", text).replace("\r\n", "\n")
    for lookalike, plain in LOOKALIKES.items():
        text = text.replace(lookalike, plain)
    return PREFIX.sub("", _without_shared_prefix(text))


def _without_shared_prefix(text: str) -> str:
    """Drop the words that most lines start with, such as a logger's or a container's."""
    if text.count("\n") < 2:
        return text
    sample = [line for line in text[:50_000].split("\n") if line.strip()]
    lines = [re.sub(r"\d+", "0", line[:300]).split() for line in sample]
    enough = max(3, 0.7 * len(lines))
    prefix: list[str] = []
    while len(prefix) <= LONGEST_PREFIX:
        following = Counter(words[len(prefix)] for words in lines if len(words) > len(prefix))
        word, count = following.most_common(1)[0] if following else ("", 0)
        if count < enough or word in ("File", "@"):
            break
        lines = [words for words in lines if words[len(prefix) : len(prefix) + 1] == [word]]
        prefix.append(word)
    # Lines that go on alike are one message repeated, and not a prefix.
    if not prefix or len(prefix) > LONGEST_PREFIX or len(following) < 3:
        return text
    words = (r"\d++".join(map(re.escape, word.split("0"))) for word in prefix)
    return re.sub(r"^[ \t]*+" + r"[ \t]++".join(words) + " ?", "", text, flags=re.MULTILINE)
