"""Naming, flattening and reading the tensors in nested arguments and results."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from graphclinic.engine.values import Value, widened
from graphclinic.tfcompat import private
from graphclinic.tfcompat.lazy import tf
from graphclinic.tfcompat.objects import plain, view


def is_float(leaf: Any) -> bool:
    dtype = getattr(leaf, "dtype", None)
    return isinstance(dtype, tf.DType) and (dtype.is_floating or dtype.is_complex)


def is_variable(leaf: Any) -> bool:
    return isinstance(plain(leaf), tf.Variable)


def is_readable(tensor: Any) -> bool:
    return isinstance(tensor, tf.Tensor) and tensor.dtype not in (tf.resource, tf.variant)


def as_tensors(structure: Any) -> Any:
    """NumPy arrays become tensors, as they do on the way into a tf.function."""

    def convert(leaf: Any) -> Any:
        return tf.constant(leaf) if isinstance(leaf, np.ndarray) else leaf

    if not holds_arrays(structure):
        return structure  # rebuilding would cut the tie to a list that the function changes
    return tf.nest.map_structure(convert, structure)


def holds_arrays(structure: Any) -> bool:
    return any(isinstance(leaf, np.ndarray) for leaf in tf.nest.flatten(structure))


def leaves(name: str, structure: Any) -> Iterator[tuple[str, Any]]:
    for path, leaf in private.flatten_with_paths(structure):
        yield name + "".join(f"[{key!r}]" for key in path), plain(leaf)


def dense_parts(name: str, structure: Any) -> Iterator[tuple[str, tf.Tensor | None]]:
    """Every leaf as plain tensors, converted as a tf.function converts its results."""
    for label, leaf in leaves(name, structure):
        if leaf is None or isinstance(leaf, tf.Tensor):
            yield label, leaf
        elif isinstance(leaf, tf.Variable | tf.IndexedSlices | np.ndarray | np.generic):
            yield label, tf.convert_to_tensor(leaf)
        elif isinstance(leaf, bool | int | float | str | bytes):
            yield label, tf.constant(leaf)
        elif isinstance(leaf, private.CompositeTensor):
            for index, part in enumerate(tf.nest.flatten(leaf, expand_composites=True)):
                yield f"{label} (part {index})" if index else label, part


def array(tensor: Any) -> np.ndarray:
    """Not to be written to."""
    return widened(view(tensor))


def read(tensor: Any, folder: Path | None = None) -> Value | None:
    return None if tensor is None else Value.of(view(tensor), tensor.dtype.name, folder)
