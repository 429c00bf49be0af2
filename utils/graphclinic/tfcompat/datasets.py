"""The private attributes of tf.data's stages."""

from collections.abc import Iterator
from typing import Any

from graphclinic.tfcompat.lazy import tf


def sources(dataset: Any) -> list[Any]:
    return list(dataset._inputs())


def function_of(dataset: Any) -> tuple[Any, Any]:
    """The Python function that a stage applies and its trace, or None twice."""
    wrapper = getattr(dataset, "_map_func", None) or getattr(dataset, "_predicate", None)
    return (wrapper._func, wrapper.function) if wrapper else (None, None)


def bytes_held(dataset: Any) -> int:
    tensors = getattr(dataset, "_tensors", ())
    return sum((each.shape.num_elements() or 0) * each.dtype.size for each in tensors)


def reshuffles(dataset: Any) -> bool:
    return "Shuffle" in type(dataset).__name__ and bool(dataset._reshuffle_each_iteration)


def seeds(shuffle: Any) -> tuple[int, int] | None:
    """None where each run draws its own."""
    pair = int(shuffle._seed), int(shuffle._seed2)
    return pair if any(pair) else None


def is_enumerated(dataset: Any) -> bool:
    """`enumerate` zips it with a range, which a rewrite hides in a stage of no kind."""
    kinds = [type(each).__name__ for each in (dataset, *sources(dataset)[:1])]
    return kinds in (["_ZipDataset", "_VariantDataset"], ["_ZipDataset", "_RangeDataset"])


def stages(dataset: Any, after: tuple[str, ...] = ()) -> Iterator[tuple[Any, tuple[str, ...]]]:
    """Each stage, with the kinds of those that follow it."""
    yield dataset, after
    for source in sources(dataset):
        yield from stages(source, (type(dataset).__name__, *after))


def writes_files(dataset: Any) -> bool:
    name = type(dataset).__name__
    if "CacheDataset" in name:
        return bool(tf.get_static_value(dataset._filename))
    return "Snapshot" in name or "Save" in name
