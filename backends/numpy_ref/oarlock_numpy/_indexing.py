from oarlock_numpy._support import Array, Kernels, convert, np, widen_half, widen_inexact


def _checked(op: str, indices: Array, length: int) -> Array:
    outside = indices[(indices < -length) | (indices >= length)]
    if outside.size > 0:
        raise IndexError(f"{op}: index {outside[0]} is out of range for an axis of length {length}")
    return indices


def _take(op: str, x: Array, indices: Array, axis: int) -> Array:
    return np.take(x, _checked(op, indices, x.shape[axis]), axis=axis)


def _index_add(x: Array, index: Array, value: Array, *, axis: int) -> Array:
    result = widen_inexact(x).copy()
    key = (*[slice(None)] * axis, _checked("index_add", index, x.shape[axis]))
    np.add.at(result, key, widen_inexact(value))
    return convert(result, x.dtype)


def _index_copy(x: Array, index: Array, value: Array, *, axis: int) -> Array:
    positions = _checked("index_copy", index, x.shape[axis]) % max(x.shape[axis], 1)
    # NumPy does not promise which of repeated indices wins.
    targets, from_the_end = np.unique(positions[::-1], return_index=True)
    result = x.copy()
    result[(*[slice(None)] * axis, targets)] = np.take(value, -1 - from_the_end, axis=axis)
    return result


def _repeat_positions(counts: Array, *, shape: tuple[int]) -> Array:
    ends = np.cumsum(np.clip(counts.astype(np.int64), 0, shape[0]))
    return np.searchsorted(ends, np.arange(shape[0]), side="right")


def _searchsorted(x: Array, values: Array, *, right: bool) -> Array:
    return np.searchsorted(widen_half(x), widen_half(values), side="right" if right else "left")


def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    x = widen_half(x)
    if not descending:
        return np.argsort(x, axis=axis, kind="stable")
    # Reversing before and after keeps a descending sort stable.
    backwards = np.argsort(np.flip(x, axis), axis=axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def _sort(x: Array, *, axis: int, descending: bool) -> Array:
    return np.take_along_axis(x, _argsort(x, axis=axis, descending=descending), axis)


KERNELS: Kernels = {
    "take": lambda x, indices, *, axis: _take("take", x, indices, axis),
    "embedding": lambda ids, weight: _take("embedding", weight, ids, 0),
    "concat": lambda arrays, *, axis: np.concatenate(arrays, axis=axis),
    "index_add": _index_add,
    "index_copy": _index_copy,
    "repeat_positions": _repeat_positions,
    "searchsorted": _searchsorted,
    "sort": _sort,
    "argsort": _argsort,
}
