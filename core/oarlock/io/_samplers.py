"""The orders in which samples are read."""

from collections.abc import Iterable, Iterator, Sequence, Sized
from itertools import islice
from typing import Any, Generic, TypeVar

import numpy as np

from oarlock._base.arguments import checked_count, checked_flag
from oarlock.distributed import get_rank, get_world_size
from oarlock.io._datasets import indexable
from oarlock.io._seeds import new_generator

Item = TypeVar("Item")


def in_groups(items: Iterable[Item], size: int, drop_last: bool) -> Iterator[list[Item]]:
    remaining = iter(items)
    while len(group := list(islice(remaining, size))) == size:
        yield group
    if group and not drop_last:
        yield group


def _group_count(count: int, size: int, drop_last: bool) -> int:
    return count // size if drop_last else -(-count // size)


class Sampler(Generic[Item]):
    """A subclass gives `__iter__`, which yields indices, and `__len__` if it knows how many."""

    def __init__(self, data_source: Any = None) -> None:
        self.data_source = data_source

    def __iter__(self) -> Iterator[Item]:
        raise NotImplementedError(f"{type(self).__name__} has no __iter__ method")


class SequenceSampler(Sampler[int]):
    """Every index, in order."""

    def __init__(self, data_source: Sized) -> None:
        super().__init__(data_source)

    def __iter__(self) -> Iterator[int]:
        return iter(range(len(self)))

    def __len__(self) -> int:
        return len(self.data_source)


class RandomSampler(Sampler[int]):
    """`num_samples` indices, by default as many as there are, drawn anew for each pass.

    If there is a `generator`, they are taken from that iterator instead.
    """

    def __init__(
        self,
        data_source: Sized,
        replacement: bool = False,
        num_samples: int | None = None,
        generator: Iterator[int] | None = None,
    ) -> None:
        super().__init__(data_source)
        name = "RandomSampler"
        self.replacement = checked_flag(name, "replacement", replacement)
        if num_samples is not None:
            num_samples = checked_count(name, "num_samples", num_samples)
            if num_samples > len(data_source) and not (replacement and len(data_source)):
                raise ValueError(
                    f"{name}: cannot draw {num_samples} of {len(data_source)} samples "
                    f"with replacement={replacement}"
                )
        if not isinstance(generator, Iterator | None):
            raise TypeError(f"{name}: generator must be an iterator of indices, got {generator!r}")
        self._num_samples, self.generator = num_samples, generator

    @property
    def num_samples(self) -> int:
        return self._num_samples or len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        if self.generator is not None:
            return islice(self.generator, self.num_samples)
        drawn = new_generator().choice(len(self.data_source), self.num_samples, self.replacement)
        return map(int, drawn)

    def __len__(self) -> int:
        return self.num_samples


class SubsetRandomSampler(Sampler[int]):
    """These indices, in a new order for each pass."""

    def __init__(self, indices: Sequence[int]) -> None:
        self.indices = indexable("SubsetRandomSampler", indices)

    def __iter__(self) -> Iterator[int]:
        return map(int, new_generator().permutation(np.asarray(self.indices)))

    def __len__(self) -> int:
        return len(self.indices)


class WeightedRandomSampler(Sampler[int]):
    """`num_samples` indices, each drawn with a chance in proportion to its weight."""

    def __init__(self, weights: Any, num_samples: int, replacement: bool = True) -> None:
        name = "WeightedRandomSampler"
        self.weights = weights
        self.num_samples = checked_count(name, "num_samples", num_samples)
        self.replacement = checked_flag(name, "replacement", replacement)
        self._chances()

    def _chances(self) -> Any:
        name, weights = "WeightedRandomSampler", np.asarray(self.weights, np.float64)
        if weights.ndim != 1:
            raise ValueError(f"{name}: weights must have one axis, got shape {weights.shape}")
        if not (np.isfinite(weights) & (weights >= 0)).all():
            raise ValueError(f"{name}: weights must be finite and not negative")
        needed, found = 1 if self.replacement else self.num_samples, np.count_nonzero(weights)
        if found < needed:
            raise ValueError(f"{name}: at least {needed} weights must be above 0, got {found}")
        weights = weights / weights.max()
        return weights / weights.sum()

    def __iter__(self) -> Iterator[int]:
        chances = self._chances()
        drawn = new_generator().choice(len(chances), self.num_samples, self.replacement, chances)
        return map(int, drawn)

    def __len__(self) -> int:
        return self.num_samples


class BatchSampler(Sampler[list[int]]):
    """Lists of `batch_size` indices, either of a dataset or from a sampler."""

    def __init__(
        self,
        dataset: Any = None,
        sampler: Iterable[int] | None = None,
        shuffle: bool = False,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        name = "BatchSampler"
        self.shuffle = checked_flag(name, "shuffle", shuffle)
        self.batch_size = checked_count(name, "batch_size", batch_size)
        self.drop_last = checked_flag(name, "drop_last", drop_last)
        if (dataset is None) == (sampler is None):
            raise ValueError(f"{name}: give either dataset or sampler")
        if sampler is None:
            sampler = (RandomSampler if shuffle else SequenceSampler)(indexable(name, dataset))
        elif shuffle:
            raise ValueError(f"{name}: shuffle must be False, since the sampler sets the order")
        elif not isinstance(sampler, Iterable):
            raise TypeError(f"{name}: sampler must yield indices, got {type(sampler).__name__}")
        self.sampler: Any = sampler

    def __iter__(self) -> Iterator[list[int]]:
        return in_groups(self.sampler, self.batch_size, self.drop_last)

    def __len__(self) -> int:
        return _group_count(len(self.sampler), self.batch_size, self.drop_last)


class DistributedBatchSampler(BatchSampler):
    """One rank's share of the batches. Some samples are repeated to make the shares equal.

    The shuffled order depends on `epoch` alone, so ranks agree on it. Each pass adds 1 to that.
    """

    def __init__(
        self,
        dataset: Any,
        batch_size: int,
        num_replicas: int | None = None,
        rank: int | None = None,
        shuffle: bool = False,
        drop_last: bool = False,
    ) -> None:
        name = "DistributedBatchSampler"
        self.dataset = indexable(name, dataset)
        self.batch_size = checked_count(name, "batch_size", batch_size)
        self.shuffle = checked_flag(name, "shuffle", shuffle)
        self.drop_last = checked_flag(name, "drop_last", drop_last)
        num_replicas = get_world_size() if num_replicas is None else num_replicas
        self.nranks = checked_count(name, "num_replicas", num_replicas)
        self.local_rank = checked_count(name, "rank", get_rank() if rank is None else rank, 0)
        if self.local_rank >= self.nranks:
            raise ValueError(f"{name}: rank must be below {self.nranks}, got {self.local_rank}")
        self.num_samples = _group_count(len(dataset), self.nranks, drop_last=False)
        self.total_size = self.num_samples * self.nranks
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass."""
        self.epoch = checked_count("set_epoch", "epoch", epoch, 0)

    def __iter__(self) -> Iterator[list[int]]:
        order = np.resize(np.arange(len(self.dataset)), self.total_size)
        if self.shuffle:
            np.random.RandomState(self.epoch).shuffle(order)
            self.epoch += 1
        step = self.batch_size * self.nranks
        for start in range(0, self.total_size, step):
            batch = order[start : start + step].reshape(self.nranks, -1)[self.local_rank]
            if len(batch) == self.batch_size or not self.drop_last:
                yield batch.tolist()

    def __len__(self) -> int:
        return _group_count(self.num_samples, self.batch_size, self.drop_last)
