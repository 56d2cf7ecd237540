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


def _argsort(x: Array, *, axis: int, descending: bool) -> Array:
    x = widen_half(x)
    if not descending:
        return np.argsort(x, axis=axis, kind="stable")
    # Reversing before and after keeps equal elements in their first order.
    backwards = np.argsort(np.flip(x, axis), axis=axis, kind="stable")
    return x.shape[axis] - 1 - np.flip(backwards, axis)


def _sort(x: Array, *, axis: int, descending: bool) -> Array:
    return np.take_along_axis(x, _argsort(x, axis=axis, descending=descending), axis)


KERNELS: Kernels = {
    "take": lambda x, indices, *, axis: _take("take", x, indices, axis),
    "embedding": lambda ids, weight: _take("embedding", weight, ids, 0),
    "concat": lambda arrays, *, axis: np.concatenate(arrays, axis=axis),
    "index_add": _index_add,
    "sort": _sort,
    "argsort": _argsort,
}
