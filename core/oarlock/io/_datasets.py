"""Datasets, and the ways to split and join them."""

import math
import operator
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, pairwise
from numbers import Integral
from typing import Any, Generic, TypeVar

from oarlock._base.arguments import checked_count, checked_number
from oarlock._recording.variable import Variable
from oarlock.io._seeds import new_generator

Sample = TypeVar("Sample")


class Dataset(Generic[Sample]):
    """Samples that are read by index. A subclass gives `__getitem__` and `__len__`."""

    def __getitem__(self, idx: int) -> Sample:
        raise NotImplementedError(f"{type(self).__name__} has no __getitem__ method")

    def __len__(self) -> int:
        raise NotImplementedError(f"{type(self).__name__} has no __len__ method")


class IterableDataset(Dataset[Sample]):
    """A stream of samples. A subclass gives `__iter__`.

    Each of a loader's workers runs the whole of it, unless it picks a share by `get_worker_info`.
    """

    def __iter__(self) -> Iterator[Sample]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")

    def __getitem__(self, idx: int) -> Sample:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, so it has no indices")

    def __len__(self) -> int:
        raise TypeError(f"{type(self).__name__} is an IterableDataset, so it has no length")

    def __bool__(self) -> bool:
        return True


def indexable(caller: str, dataset: Any) -> Any:
    if isinstance(dataset, IterableDataset | Variable) or not hasattr(dataset, "__getitem__"):
        raise TypeError(
            f"{caller}: expected data that can be read by index, got {type(dataset).__name__}"
        )
    return dataset


def _several(caller: str, given: Iterable[Any]) -> list[Any]:
    if isinstance(given, Dataset) or hasattr(given, "shape") or not isinstance(given, Iterable):
        raise TypeError(f"{caller}: expected a list, got one {type(given).__name__}")
    if not (items := list(given)):
        raise ValueError(f"{caller}: the list is empty")
    return items


def _equally_long(caller: str, given: Iterable[Any]) -> list[Any]:
    items = [indexable(caller, item) for item in _several(caller, given)]
    if len(set(lengths := list(map(len, items)))) > 1:
        raise ValueError(f"{caller}: the lengths must be equal, got {lengths}")
    return items


class TensorDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is a tuple of row `i` of each tensor or array."""

    def __init__(self, tensors: Iterable[Any]) -> None:
        self.tensors = _equally_long("TensorDataset", tensors)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        return tuple(item[idx] for item in self.tensors)

    def __len__(self) -> int:
        return len(self.tensors[0])


class ComposeDataset(Dataset[tuple[Any, ...]]):
    """Sample `i` is a tuple of the fields of sample `i` of each dataset."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        self.datasets = _equally_long("ComposeDataset", datasets)

    def __getitem__(self, idx: int) -> tuple[Any, ...]:
        samples = [item[idx] for item in self.datasets]
        return tuple(chain(*(x if isinstance(x, list | tuple) else [x] for x in samples)))

    def __len__(self) -> int:
        return len(self.datasets[0])


class ConcatDataset(Dataset[Any]):
    """The samples of each dataset in turn."""

    def __init__(self, datasets: Iterable[Any]) -> None:
        name = "ConcatDataset"
        self.datasets = [indexable(name, item) for item in _several(name, datasets)]
        self.cumulative_sizes = list(accumulate(map(len, self.datasets)))

    def __getitem__(self, idx: int) -> Any:
        position, count = operator.index(idx), len(self)
        if not -count <= position < count:
            raise IndexError(f"ConcatDataset: index {position} is out of range for {count} samples")
        position %= count
        part = bisect_right(self.cumulative_sizes, position)
        return self.datasets[part][position - (self.cumulative_sizes[part - 1] if part else 0)]

    def __len__(self) -> int:
        return self.cumulative_sizes[-1]


class ChainDataset(IterableDataset[Any]):
    """The samples of each IterableDataset in turn."""

    def __init__(self, datasets: Iterable[IterableDataset[Any]]) -> None:
        self.datasets = _several("ChainDataset", datasets)
        for item in self.datasets:
            if not isinstance(item, IterableDataset):
                raise TypeError(
                    f"ChainDataset: expected IterableDatasets, got {type(item).__name__}; "
                    "ConcatDataset joins the others"
                )

    def __iter__(self) -> Iterator[Any]:
        return chain(*self.datasets)


class Subset(Dataset[Any]):
    """The samples of a dataset at these indices."""

    def __init__(self, dataset: Any, indices: Sequence[int]) -> None:
        self.dataset = indexable("Subset", dataset)
        self.indices = indexable("Subset", indices)

    def __getitem__(self, idx: int) -> Any:
        index = self.indices[idx]
        return self.dataset[index.item() if hasattr(index, "item") else index]

    def __len__(self) -> int:
        return len(self.indices)


def random_split(dataset: Any, lengths: Sequence[float]) -> list[Subset]:
    """Deal the samples at random into parts of these lengths, or fractions that add up to 1."""
    name = "random_split"
    total, lengths = len(indexable(name, dataset)), _several(name, lengths)
    are_counts = all(isinstance(item, Integral) for item in lengths)
    if math.isclose(sum(checked_number(name, "a length", item) for item in lengths), 1):
        counts = [math.floor(total * item) for item in lengths]
        for position in range(total - sum(counts)):
            counts[position % len(counts)] += 1
    elif are_counts and sum(lengths) == total:
        counts = [checked_count(name, "a length", item, 0) for item in lengths]
    else:
        raise ValueError(
            f"{name}: lengths must be ints that add up to {total}, or fractions that add up to 1, "
            f"got {lengths}"
        )
    order = new_generator().permutation(total).tolist()
    return [Subset(dataset, order[start:end]) for start, end in pairwise([0, *accumulate(counts)])]
