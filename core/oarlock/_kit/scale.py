"""Checks at sizes that the reference would be slow at, by repeating a small sample.

Most ops treat the slices along some axis alike. Repeating the operands along it then repeats the
results, so every block of a huge result can be compared with the reference's for the small sample.
"""

import os
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from oarlock._base.dtypes import DType
from oarlock._base.places import HOST, Place
from oarlock._declare.samples import arranged
from oarlock._interchange.arrays import asarray
from oarlock._kit.arguments import holding, tensors_in
from oarlock._kit.compare import Mismatch, require_close
from oarlock._kit.reference import on_host, results_in
from oarlock._kit.stress import overwrite, unguarded, with_values
from oarlock._kit.trial import Trial
from oarlock._native import Tensor
from oarlock._ops.creation.filled import empty

# The length of the axis that is repeated. No size of a block or a grid is a multiple of it.
PERIOD = 251
# Past 65,535 blocks of 256 threads, and for a quicker check past 2**22.
MANY, FEWER = 2**24 + 2**18, 2**22 + 2**16
_PAST_INT32 = 2**31 + 2**20
_BLOCKS_IN_A_WRITE = 4096


class _Repetition(NamedTuple):
    """The axis to repeat, if any, of each tensor operand, and that of each result."""

    values: list[Any]
    axes: list[int | None]
    expected: list[Tensor]
    result_axes: list[int]

    def count_for(self, elements: int) -> int:
        """Return how many blocks bring the largest tensor to this size, and if that is not too
        many, the first result to FEWER.
        """
        sizes: list[int] = [
            x.size for x, axis in zip(self.values, self.axes, strict=True) if axis is not None
        ]
        largest = max(*sizes, *(item.size for item in self.expected))
        return max(-(-elements // largest), min(FEWER // self.expected[0].size, MANY // largest))

    def operands(self, count: int) -> list[Any]:
        return [_repeated(*pair, count) for pair in zip(self.values, self.axes, strict=True)]


def _repeated(values: Any, axis: int | None, count: int) -> Any:
    return np.tile(values, [count if other == axis else 1 for other in range(values.ndim)])


def _repetition(trial: Trial) -> _Repetition | None:
    """Ask the reference whether two blocks of the operands give two of the results."""
    values, expected = [on_host(item) for item in tensors_in(trial.host_sample)], trial.expected()
    every = [item.shape.index(PERIOD) if PERIOD in item.shape else None for item in values]
    first = next((position for position, axis in enumerate(every) if axis is not None), None)
    if first is None or any(item.size == 0 for item in expected):
        return None
    for axes in (every, [axis if i == first else None for i, axis in enumerate(every)]):
        found = _Repetition(values, axes, expected, [])
        twice = holding(trial.host_sample, [asarray(x, device=HOST) for x in found.operands(2)])
        try:
            results = trial._replace(host_sample=twice).expected()
        except (ValueError, IndexError):
            continue
        for small, large in zip(expected, results, strict=True):
            found.result_axes.extend(i for i, n in enumerate(small.shape) if n != large.shape[i])
        if len(found.result_axes) == len(expected) and _repeats(trial, found, results):
            return found
    return None


def _repeats(trial: Trial, repetition: _Repetition, results: list[Tensor]) -> bool:
    for small, large, axis in zip(
        repetition.expected, results, repetition.result_axes, strict=True
    ):
        if large.size != 2 * small.size or large.shape[axis] != 2 * small.shape[axis]:
            return False
    try:
        _require_blocks(trial, repetition, results, 2)
    except Mismatch:
        return False
    return True


def _require_blocks(
    trial: Trial, repetition: _Repetition, results: list[Tensor], count: int, first: int = 0
) -> None:
    """Judge each distinct block of results that hold `count`, from number `first` on."""
    blocks = [
        np.moveaxis(
            (x := on_host(item)).reshape(*x.shape[:at], count, -1, *x.shape[at + 1 :]), at, 0
        )
        for item, at in zip(results, repetition.result_axes, strict=True)
    ]
    seen = set()
    for number, block in enumerate(zip(*blocks, strict=True), first):
        if (key := tuple([item.tobytes() for item in block])) not in seen:
            seen.add(key)
            start = number * block[0].shape[axis := repetition.result_axes[0]]
            context = f"repeated, and counting from index {start} of axis {axis}, "
            found = tuple(asarray(item, device=HOST) for item in block)
            trial.require(found, repetition.expected, context)


def check_repeated(trial: Trial, elements: int) -> bool:
    if (repetition := _repetition(trial)) is None:
        return False
    count = repetition.count_for(elements)
    operands = [
        asarray(item, device=trial.place)
        if trial.layout == "contiguous"
        else arranged(item, trial.layout, trial.place)
        for item in repetition.operands(count)
    ]
    results = results_in(trial._replace(sample=holding(trial.sample, operands)).run())
    _require_blocks(trial, repetition, results, count)
    return True


def check_last(trial: Trial) -> bool:
    """Make the last element the largest and then the smallest, which a short loop would miss."""
    values = on_host(trial.host_sample.args[0]).copy()
    for extreme in (100, -100):
        values.flat[-1] = extreme
        changed = with_values(trial, [values])
        changed.require(changed.run(), context=f"with {extreme} as the last element, ")
    return True


def _require_memory(size: int) -> None:
    """The system would grant more than it has, and then kill some process."""
    if size > os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2:
        raise MemoryError


def check_large(trial: Trial) -> bool:
    """Repeat to more than 2**31 elements. Only both ends are judged, and if possible written."""
    repetition = _repetition(trial)
    if repetition is None or any([*repetition.axes, *repetition.result_axes]):
        return False
    count, pairs = repetition.count_for(_PAST_INT32), []
    for tensor, axis in zip(tensors_in(trial.sample), repetition.axes, strict=True):
        may_be_refused = trial.info._raises is not None or tensor.dtype is not trial.dtype
        pairs.append((axis is not None, may_be_refused and tensor.dtype.kind != "float"))
    written = [x for x, pair in zip(repetition.values, pairs, strict=True) if all(pair)]
    _require_memory(count * sum(x.nbytes for x in [*written, *map(on_host, repetition.expected)]))
    operands = tensors_in(trial.sample)
    for position, (values, (grows, is_whole)) in enumerate(
        zip(repetition.values, pairs, strict=True)
    ):
        if grows:
            big = empty(
                (count * PERIOD, *values.shape[1:]), operands[position].dtype, device=trial.place
            )
            piece = _repeated(values, 0, blocks := min(_BLOCKS_IN_A_WRITE, count))
            for start in [*range(0, count - blocks if is_whole else 1, blocks), count - blocks]:
                overwrite(big[start * PERIOD : (start + blocks) * PERIOD], piece)
            operands[position] = big
    with unguarded():  # The guard's pattern would take as much memory again.
        results = results_in(trial._replace(sample=holding(trial.sample, operands)).run())
    for first in (0, count - 1):
        ends = [x[first * (n := len(x) // count) : (first + 1) * n] for x in results]
        _require_blocks(trial, repetition, ends, 1, first)
    return True


def _far_apart(tensors: list[Tensor], dtype: DType, place: Place) -> Iterator[Tensor]:
    """Yield views of their shapes, whose first axis spans more elements than int32 counts."""
    memory: dict[tuple[DType, int], Tensor] = {}
    start = 0
    for item in tensors:
        is_too_wide = item.dtype.itemsize > max(dtype.itemsize, 4)  # Indices would take 17 GB.
        if is_too_wide or item.ndim == 0 or (rows := len(item)) < 2 or item.size == 0:
            yield empty(item.shape, item.dtype, device=place)
            continue
        span = _PAST_INT32 * (2 if item.dtype.itemsize == 1 else 1)  # Bytes pass uint32 too.
        if (key := (item.dtype, rows)) not in memory:
            memory[key] = empty([rows, span // (rows - 1)], item.dtype, device=place)
        yield memory[key][:, start : (start := start + item.size // rows)].reshape(item.shape)


def check_far(trial: Trial) -> bool:
    """Call on a few elements whose offsets pass 2**31. Nothing else of that memory is touched."""
    tensors = tensors_in(trial.sample)
    views = list(_far_apart(tensors, trial.dtype, trial.place))
    for view, tensor in zip(views, tensors, strict=True):
        for target, source in zip(view, tensor, strict=True) if view.ndim else [(view, tensor)]:
            overwrite(target, on_host(source))
    context = "with offsets past 2**31, "
    trial.require(trial._replace(sample=holding(trial.sample, views)).run(), context=context)
    if trial.info.name == "clone" and tensors[0].ndim:
        views[0][...] = tensors[0][::-1]
        for found, right in zip(views[0], on_host(trial.host_sample.args[0])[::-1], strict=True):
            what = f"{context}a row that was written"
            require_close(what, found.to(HOST), asarray(right, device=HOST), lambda: 0.0)
    return any(item.ndim for item in tensors)
