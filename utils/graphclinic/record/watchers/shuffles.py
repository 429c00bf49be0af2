"""Watching how a program uses the datasets that it shuffles."""

import itertools
import weakref
from dataclasses import dataclass
from functools import partial
from numbers import Integral
from typing import Any, Literal, NamedTuple

from graphclinic.engine.subject import definition_of
from graphclinic.errortext import Place, is_called_by_user, running_place
from graphclinic.record.session import Session
from graphclinic.tfcompat import datasets
from graphclinic.tfcompat.lazy import tf
from graphclinic.tfcompat.private import Listener

_MOST_USES = 50


class Use(NamedTuple):
    # "filter" is a filter on the position, and "loop" is a pass that the program makes itself.
    kind: Literal["take", "skip", "shard", "filter", "cache", "predict", "loop"]
    dataset: int  # tells apart the datasets that are built on the shuffle
    number: int | None  # the count, or the index of the shard
    place: Place | None


@dataclass(frozen=True)
class ReshuffleUsed:
    """A shuffle that gives a new order for each pass has one more use."""

    place: Place | None  # None if a library made the shuffle
    uses: tuple[Use, ...]  # all of them so far

    def of_kind(self, *kinds: str) -> list[Use]:
        return [use for use in self.uses if use.kind in kinds]


@dataclass(frozen=True)
class ZipFitted:
    """Keras's own step reads inputs and labels from two zipped datasets, which have shuffles."""

    place: Place  # of the first shuffle
    share_a_reshuffle: bool
    have_same_seeds: bool


def _reshuffles(dataset: Any) -> list[Any]:
    """The shuffles that no cache follows."""
    found = datasets.stages(dataset) if isinstance(dataset, tf.data.Dataset) else ()
    live = (stage for stage, after in found if not any("Cache" in kind for kind in after))
    return list(filter(datasets.reshuffles, live))


class Shuffles:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._places = weakref.WeakKeyDictionary[Any, Place | None]()
        self._uses = weakref.WeakKeyDictionary[Any, list[Use]]()
        self._numbers, self._counter = weakref.WeakKeyDictionary[Any, int](), itertools.count()

    def listeners(self) -> dict[str, Listener]:
        kinds = ("take", "skip", "shard", "filter", "cache")
        return {f"dataset.{kind}": partial(self._note_method, kind) for kind in kinds} | {
            "dataset.iter": partial(self._note_method, "loop"),
            "dataset.shuffle": self._note_shuffle,
            "model.predict": self._note_predict,
            "model.fit": self._note_fit,
        }

    def _note_shuffle(self, proceed: Any, *args: Any, **kwargs: Any) -> Any:
        dataset = proceed(*args, **kwargs)
        self._places[dataset] = running_place() if is_called_by_user() else None
        return dataset

    def _note_use(self, kind: Any, dataset: Any, number: Any = None) -> None:
        for stage in _reshuffles(dataset):
            which = self._numbers.setdefault(dataset, next(self._counter))
            count = int(number) if isinstance(number, Integral) else None
            use, uses = Use(kind, which, count, running_place()), self._uses.setdefault(stage, [])
            if use not in uses and len(uses) < _MOST_USES:
                uses.append(use)
                self._session.write(ReshuffleUsed(self._places.get(stage), tuple(uses)))

    def _note_method(self, kind: str, proceed: Any, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        if is_called_by_user() and (kind != "filter" or datasets.is_enumerated(dataset)):
            names = ("num_shards", "index") if kind == "shard" else ("count",)
            given = dict(zip(names, args, strict=False)) | kwargs
            self._note_use(kind, dataset, given.get(names[-1]))
        return proceed(dataset, *args, **kwargs)

    def _note_predict(self, proceed: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        self._note_use("predict", args[0] if args else kwargs.get("x"))
        return proceed(model, *args, **kwargs)

    def _note_fit(self, proceed: Any, model: Any, /, *args: Any, **kwargs: Any) -> Any:
        dataset = args[0] if args else kwargs.get("x")
        if isinstance(dataset, tf.data.Dataset) and not definition_of(model.train_step):
            for stage, after in datasets.stages(dataset):
                is_mapped = any("Map" in kind for kind in after)  # A map may pair them anew.
                if "Zip" in type(stage).__name__ and not is_mapped:
                    self._note_zip(datasets.sources(stage))
        return proceed(model, *args, **kwargs)

    def _note_zip(self, sides: list[Any]) -> None:
        if len(sides) != 2 or not hasattr(sides[1].element_spec, "dtype"):
            return
        left, right = ([s for s, _ in datasets.stages(side) if s in self._places] for side in sides)
        if (left or right) and (place := self._places[[*left, *right][0]]):
            shared = any(datasets.reshuffles(each) for each in left if each in right)
            seeds = [[datasets.seeds(each) or each for each in side] for side in (left, right)]
            self._session.write(ZipFitted(place, shared, seeds[0] == seeds[1]))
