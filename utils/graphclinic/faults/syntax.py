"""The syntax at a line that a run has pointed to."""

import ast
import linecache
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import lru_cache
from typing import Any

from graphclinic.errortext import Place


@lru_cache(maxsize=32)
def _parsed(source: str) -> ast.Module:
    try:
        return ast.parse(source)
    except (SyntaxError, ValueError):  # A cell may hold magics.
        return ast.Module([], [])


def module(file: str) -> ast.Module:
    return _parsed("".join(linecache.getlines(file)))


def enclosing(place: Place, kind: Any = ast.stmt) -> Any:
    """The innermost node of that kind which holds the line, or None."""
    nodes: Any = (node for node in ast.walk(module(place.file)) if isinstance(node, kind))
    holding = [node for node in nodes if node.lineno <= place.line <= node.end_lineno]
    return holding[-1] if holding else None


def within(root: ast.AST | None, kind: Any) -> list[Any]:
    return [node for node in ast.walk(root) if isinstance(node, kind)] if root else []


def in_statement(place: Place, kind: Any) -> list[Any]:
    """Of a compound statement, only the header counts."""
    statement = enclosing(place)
    children = ast.iter_child_nodes(statement) if statement else ()
    header = (each for each in children if not isinstance(each, ast.stmt | ast.ExceptHandler))
    return [node for each in header for node in within(each, kind)]


def statement_text(place: Place) -> str:
    """The line, with those that continue it."""
    last = max([place.line, *(node.end_lineno for node in in_statement(place, ast.expr))])
    return "".join(linecache.getlines(place.file)[place.line - 1 : last])


def name_of(node: ast.AST) -> object:
    """Of a variable, of an attribute, or of a literal key."""
    return getattr(node, "id", None) or getattr(node, "attr", getattr(node, "value", None))


def mentions(place: Place, name: str, kind: Any = ast.Name | ast.Attribute | ast.Constant) -> bool:
    return any(name_of(node) == name for node in in_statement(place, kind))


def place_of(node: Any, file: str) -> Place:
    function = enclosing(Place(file, node.lineno), ast.FunctionDef)
    return Place(file, node.lineno, function.name if function else "")


def start_of_statement(place: Place) -> Place:
    return replace(place, line=getattr(enclosing(place), "lineno", place.line))


def methods(files: Iterable[str], name: str, of_class: str | None = None) -> Iterator[Place]:
    """The `def` lines of a method that an error message has named."""
    for file in files:
        for owner in within(module(file), ast.ClassDef):
            if of_class in (None, owner.name):
                named = (each for each in owner.body if getattr(each, "name", "") == name)
                yield from (place_of(each, file) for each in named)
