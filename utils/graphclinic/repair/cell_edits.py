"""The code cells of an .ipynb file, changed without touching any other byte of it."""

import json
import re
from collections.abc import Mapping

import libcst as cst

from graphclinic.decoding import decode
from graphclinic.notebook_files import code_of, parse_notebook

_SOURCE = re.compile(r'"source"\s*:\s*')
_MAGIC = re.compile(r"(?m)^([ \t]*)((?:\w+ *= *)?[%!](?!=).*)$")
_HIDDEN = "pass  #graphclinic-magic#"


def parsed_cell(source: str) -> cst.Module:
    """IPython's own lines stand in it as `pass`."""
    try:
        return cst.parse_module(source)
    except cst.ParserSyntaxError:
        return cst.parse_module(_MAGIC.sub(rf"\1{_HIDDEN}\2", source))


def cell_text(module: cst.Module) -> str:
    return module.code.replace(_HIDDEN, "")


def code_cells(content: bytes) -> list[str]:
    return code_of(parse_notebook(decode(content).text))


def _written_like(old: str, source: str, ascii_only: bool) -> str:
    if not old.startswith("["):
        return json.dumps(source, ensure_ascii=ascii_only)
    inside = old[1:-1]
    opening, closing = inside[: -len(inside.lstrip())], inside[len(inside.rstrip()) :]
    lines = (json.dumps(each, ensure_ascii=ascii_only) for each in re.findall(r".*\n|.+", source))
    return f"[{opening}{f',{opening or chr(32)}'.join(lines)}{closing}]"


def with_cells(content: bytes, sources: Mapping[int, str]) -> bytes:
    """`sources` holds the new text by the code cell's number, from 1."""
    decoded = decode(content)
    byte_order_mark = content.removesuffix(decoded.text.encode(decoded.encoding))
    ascii_only = decoded.text.isascii() or not decoded.is_unicode
    text, position, number = decoded.text, 0, 0
    for cell in parse_notebook(text).cells:
        while found := _SOURCE.search(text, position):  # metadata may have such a key too
            value, position = json.JSONDecoder(strict=False).raw_decode(text, found.end())
            if isinstance(value, str | list) and "".join(map(str, value)) == cell.source:
                break
        number += cell.cell_type == "code"
        if found and cell.cell_type == "code" and number in sources:
            new = _written_like(text[found.end() : position], sources[number], ascii_only)
            text, position = text[: found.end()] + new + text[position:], found.end() + len(new)
    return byte_order_mark + text.encode(decoded.encoding)
