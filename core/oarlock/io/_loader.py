"""DataLoader: batches of a dataset, as tensors."""

import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import repeat
from typing import Any

import numpy as np

from oarlock._base.arguments import checked_count, checked_flag, checked_number
from oarlock._base.modes import eagerly, in_dynamic_mode
from oarlock._base.nested import mapped
from oarlock._base.places import PlaceLike, as_place, place_or_current
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._recording.variable import Variable
from oarlock.io._batches import Reader
from oarlock.io._datasets import IterableDataset, indexable
from oarlock.io._pool import Pool
from oarlock.io._samplers import BatchSampler
from oarlock.io._seeds import new_generator
from oarlock.io._worker import Job

_NAME = "DataLoader"


class DataLoader:
    """Each pass over it yields the batches of a dataset, with their arrays made into tensors.

    feed_list: with `return_list=False`, a batch is a feed for these Variables, one for each field.
    places: where the tensors go. By default, the place of new tensors.
    batch_sampler: yields lists of indices, in place of `batch_size`, `shuffle` and `drop_last`.
    batch_size: None yields the samples one by one, as they are.
    collate_fn: makes a batch from a list of samples. By default, `default_collate_fn`.
    num_workers: how many processes make the batches. With 0, this one does.
    prefetch_factor: how many batches each worker makes ahead.
    use_shared_memory: whether workers hand large batches over in shared memory, or in a pipe.
    timeout: the seconds to wait for a worker's batch before a TimeoutError. 0 is no limit.
    worker_init_fn: is called in each new worker with its id, once that has been seeded.
    persistent_workers: workers that have finished a pass stay for the next.

    >>> dataset = ol.io.TensorDataset([ol.arange(5)])
    >>> [batch.tolist() for (batch,) in ol.io.DataLoader(dataset, batch_size=2)]
    [[0, 1], [2, 3], [4]]
    """

    def __init__(
        self,
        dataset: Any,
        feed_list: Sequence[Any] | None = None,
        places: PlaceLike | Sequence[PlaceLike] | None = None,
        return_list: bool = True,
        batch_sampler: Iterable[Sequence[Any]] | None = None,
        batch_size: int | None = 1,
        shuffle: bool = False,
        drop_last: bool = False,
        collate_fn: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        *,
        prefetch_factor: int = 2,
        use_shared_memory: bool = True,
        timeout: float = 0,
        worker_init_fn: Callable[[int], object] | None = None,
        persistent_workers: bool = False,
    ) -> None:
        self._feed_names = _feed_names(feed_list, checked_flag(_NAME, "return_list", return_list))
        self._place = _one_place(places)
        shuffle = checked_flag(_NAME, "shuffle", shuffle)
        self.drop_last = checked_flag(_NAME, "drop_last", drop_last)
        if batch_size is not None:
            batch_size = checked_count(_NAME, "batch_size", batch_size)
        if isinstance(dataset, IterableDataset):
            if shuffle or batch_sampler is not None:
                raise ValueError(f"{_NAME}: an IterableDataset takes no shuffle or batch_sampler")
        else:
            indexable(_NAME, dataset)
        if batch_sampler is not None:
            if not isinstance(batch_sampler, Iterable):
                raise TypeError(f"{_NAME}: batch_sampler must yield lists, got {batch_sampler!r}")
            if batch_size not in (1, None) or shuffle or drop_last:
                raise ValueError(
                    f"{_NAME}: batch_sampler takes the place of batch_size, shuffle and drop_last"
                )
            batch_size = None
        elif batch_size is None:
            if shuffle or drop_last:
                raise ValueError(f"{_NAME}: shuffle and drop_last need a batch_size")
        elif not isinstance(dataset, IterableDataset):
            batch_sampler = BatchSampler(dataset, None, shuffle, batch_size, drop_last)
        for name, function in ("collate_fn", collate_fn), ("worker_init_fn", worker_init_fn):
            if function is not None and not callable(function):
                raise TypeError(f"{_NAME}: {name} must be callable, got {function!r}")
        self.dataset, self.batch_size, self.collate_fn = dataset, batch_size, collate_fn
        self.batch_sampler: Any = batch_sampler
        self.num_workers = checked_count(_NAME, "num_workers", num_workers, 0)
        self._prefetch = checked_count(_NAME, "prefetch_factor", prefetch_factor)
        self._may_share = checked_flag(_NAME, "use_shared_memory", use_shared_memory)
        self._timeout = checked_number(_NAME, "timeout", timeout)
        self._init_fn = worker_init_fn
        self._keeps_workers = checked_flag(_NAME, "persistent_workers", persistent_workers)
        self._idle: list[Pool] = []

    def __len__(self) -> int:
        if isinstance(self.dataset, IterableDataset):
            raise TypeError(f"{_NAME}: the number of an IterableDataset's batches is not known")
        return len(self.dataset if self.batch_sampler is None else self.batch_sampler)

    def __bool__(self) -> bool:
        return isinstance(self.dataset, IterableDataset) or len(self) > 0

    def __iter__(self) -> Iterator[Any]:
        # Drawn without workers too, so that their number changes nothing that is drawn later.
        return self._delivered(self._batches(int(new_generator().integers(2**32))))

    def __call__(self) -> Iterator[Any]:
        return iter(self)

    def __getstate__(self) -> object:
        return vars(self) | {"_idle": []}

    def _delivered(self, batches: Generator[Any, None, None]) -> Iterator[Any]:
        with closing(batches):
            while True:
                with eagerly():  # In static mode too, though not while the caller runs.
                    try:
                        batch = mapped(next(batches), np.ndarray | Tensor, self._as_tensor)
                    except StopIteration:
                        return
                yield batch if self._feed_names is None else _as_feed(self._feed_names, batch)

    def _as_tensor(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and (value.dtype.kind in "OSUMm" or value.dtype.names):
            return value
        return to_tensor(value, place=place_or_current(self._place))

    def _batches(self, seed: int) -> Generator[Any, None, None]:
        requests: Iterator[Any]
        if isinstance(self.dataset, IterableDataset):
            requests = repeat(None)
        else:
            requests = iter(range(len(self)) if self.batch_sampler is None else self.batch_sampler)
        is_batched = self.batch_sampler is not None or self.batch_size is not None
        reader = Reader(self.dataset, self.collate_fn, is_batched, self.batch_size, self.drop_last)
        if not self.num_workers:
            yield from reader.batches(requests)
            return
        # A pass has its workers to itself, so passes may overlap.
        pool = self._idle.pop() if self._idle else None
        if pool is None or pool.owner != os.getpid():
            pool = Pool(Job(reader, self.num_workers, self._init_fn, self._may_share))
        try:
            yield from pool.batches(requests, seed, self._prefetch, self._timeout)
            if self._keeps_workers and not self._idle:
                self._idle.append(pool)
        finally:
            if pool not in self._idle:
                pool.close()


def _one_place(places: Any) -> Any:
    if isinstance(places, list | tuple):
        if len(places) != 1:
            raise ValueError(f"{_NAME}: places must have one place, got {len(places)}")
        (places,) = places
    return None if places is None else as_place(places)


def _feed_names(feed_list: Any, return_list: bool) -> list[str] | None:
    if feed_list is None:
        if not return_list and not in_dynamic_mode():
            raise ValueError(f"{_NAME}: in static mode, return_list=False needs a feed_list")
        return None
    if not isinstance(feed_list, list | tuple) or not all(
        isinstance(item, Variable) for item in feed_list
    ):
        raise TypeError(f"{_NAME}: feed_list must be a list of Variables, got {feed_list!r}")
    return None if return_list else [item.name for item in feed_list]


def _as_feed(names: list[str], batch: Any) -> dict[str, Any]:
    if isinstance(batch, Mapping):
        if batch.keys() >= set(names):
            return {name: batch[name] for name in names}
        batch = list(batch.values())
    fields = batch if isinstance(batch, list | tuple) else [batch]
    if len(fields) != len(names):
        raise ValueError(f"{_NAME}: feed_list is {names}, but a batch has {len(fields)} fields")
    return dict(zip(names, fields, strict=True))
