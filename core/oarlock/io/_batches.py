"""Reading samples and joining them into batches, in a worker or in the training process."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import Any

import numpy as np

from oarlock._native import Tensor
from oarlock._ops.shape.arrangement import stack
from oarlock.io._datasets import IterableDataset
from oarlock.io._samplers import in_groups


def default_collate_fn(batch: Sequence[Any]) -> Any:
    """Join samples field by field, along a new first axis.

    Tensors give a tensor, arrays and numbers an array, and strings a list. Dicts give a dict of
    their joined fields, and lists and tuples a list.
    """
    if not len(batch):
        raise ValueError("default_collate_fn: the batch is empty")
    return _collated(batch, "sample")


def _collated(items: Sequence[Any], path: str) -> Any:
    first, kind = items[0], _kind(items[0], path)

    def require_same(what: str, of: Callable[[Any], object]) -> None:
        expected = of(first)
        for item in items:
            if of(item) != expected:
                raise ValueError(
                    f"default_collate_fn: each {path} of a batch must have the same {what}, "
                    f"got {expected} and {of(item)}; give a collate_fn that joins them"
                )

    require_same("kind", lambda item: _kind(item, path))
    if kind == "text":
        return list(items)
    if kind == "dict":
        require_same("keys", set)
        return {key: _collated([item[key] for item in items], f"{path}[{key!r}]") for key in first}
    if kind == "list":
        require_same("length", len)
        fields = enumerate(zip(*items, strict=True))
        return [_collated(field, f"{path}[{position}]") for position, field in fields]
    require_same("shape", lambda item: getattr(item, "shape", ()))
    return stack(list(items)) if isinstance(first, Tensor) else np.array(items)


def _kind(item: object, path: str) -> str:
    if isinstance(item, str | bytes):
        return "text"
    if isinstance(item, np.ndarray | Tensor | np.generic | Number):
        return "numbers"
    if isinstance(item, Mapping | Sequence):
        return "dict" if isinstance(item, Mapping) else "list"
    raise TypeError(
        f"default_collate_fn: {path} is a {type(item).__name__}; "
        "make it an array, or give a collate_fn that joins them"
    )


@dataclass(frozen=True)
class Reader:
    """All that a process needs to make a loader's batches."""

    dataset: Any
    collate_fn: Callable[[Any], Any] | None
    is_batched: bool
    batch_size: int | None  # This and `drop_last` are for an IterableDataset.
    drop_last: bool

    def batches(self, requests: Iterable[Any]) -> Iterator[Any]:
        """Yield one for each request, which has its indices, or until a stream ends."""
        collate = self.collate_fn or (default_collate_fn if self.is_batched else None)
        for samples in self._samples(requests):
            yield samples if collate is None else collate(samples)

    def _samples(self, requests: Iterable[Any]) -> Iterator[Any]:
        dataset, size = self.dataset, self.batch_size
        if isinstance(dataset, IterableDataset):
            yield from dataset if size is None else in_groups(dataset, size, self.drop_last)
            return
        for request in requests:
            yield [dataset[index] for index in request] if self.is_batched else dataset[request]
