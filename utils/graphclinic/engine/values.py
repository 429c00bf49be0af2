"""The numbers that a run leaves. Large ones wait on disk, and are read a piece at a time."""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import NamedTuple

import numpy as np

PIECE = 2**18  # entries
_MOST_IN_MEMORY = 2**14


class Role(StrEnum):
    RESULT = "result"
    VARIABLE = "variable"
    GRADIENT = "gradient"


class Label(NamedTuple):
    role: Role
    text: str  # reads well in a sentence, as "the result" or "the gradient for `x`" do
    name: str = ""  # of the variable or argument, where the label is about one

    @classmethod
    def of(cls, role: Role, name: str) -> "Label":
        words = "the variable" if role is Role.VARIABLE else "the gradient for"
        return cls(role, f"{words} `{name}`", name)

    def __str__(self) -> str:
        return self.text


def is_inexact(dtype: str) -> bool:
    return "float" in dtype or "complex" in dtype


def widened(array: np.ndarray) -> np.ndarray:
    """NumPy has no arithmetic of its own for bfloat16, and little for float16."""
    narrow = "float" in array.dtype.name and array.dtype.itemsize < 4
    return array.astype(np.float32) if narrow else array


def _pieces(array: np.ndarray) -> Iterator[np.ndarray]:
    flat = array.reshape(-1)
    return (widened(flat[start : start + PIECE]) for start in range(0, flat.size, PIECE))


@dataclass(frozen=True, eq=False)
class Value:
    dtype: str  # as TensorFlow names it
    shape: tuple[int, ...]
    is_finite: bool
    digest: str  # equal for equal content
    _content: np.ndarray | Path
    _stored_as: np.dtype

    @classmethod
    def of(cls, array: np.ndarray, dtype: str = "", folder: Path | None = None) -> "Value":
        dtype = dtype or array.dtype.name
        digest, finite = hashlib.sha256(dtype.encode()), True
        for piece in _pieces(array):
            digest.update(repr(piece.tolist()).encode() if piece.dtype == object else piece.data)
            finite = finite and (not is_inexact(dtype) or bool(np.isfinite(piece).all()))
        content: np.ndarray | Path
        if folder and array.size > _MOST_IN_MEMORY and array.dtype != object:
            content = folder / digest.hexdigest()
            if not content.exists():
                draft = content.with_suffix(".part")  # a run may be stopped at any moment
                with draft.open("wb") as file:
                    file.writelines(piece.data for piece in _pieces(array))
                draft.rename(content)
        else:
            content = np.array(widened(array))
        stored_as = widened(np.empty(0, array.dtype)).dtype
        return cls(dtype, array.shape, finite, digest.hexdigest(), content, stored_as)

    def pieces(self) -> Iterator[np.ndarray]:
        """Its entries in order, flat."""
        if isinstance(self._content, np.ndarray):
            yield from _pieces(self._content)
            return
        with self._content.open("rb") as file:
            while (piece := np.fromfile(file, self._stored_as, PIECE)).size:
                yield piece


Values = dict[Label, Value | None]
