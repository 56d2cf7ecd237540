from typing import Any

from oarlock_numpy._support import Array, Kernels, convert, np


def _arange(*, start: float, step: float, num: int, dtype: Any) -> Array:
    return convert(start + np.arange(num) * step, dtype)


def _linspace(*, start: float, stop: float, num: int, dtype: Any, endpoint: bool) -> Array:
    return convert(np.linspace(start, stop, num, endpoint=endpoint), dtype)


KERNELS: Kernels = {
    "zeros": lambda *, shape, dtype: np.zeros(shape, dtype),
    "ones": lambda *, shape, dtype: np.ones(shape, dtype),
    "full": lambda fill_value, *, shape, dtype: np.full(shape, fill_value, dtype),
    "eye": lambda *, n_rows, n_cols, dtype, k: np.eye(n_rows, n_cols, k, dtype),
    "arange": _arange,
    "linspace": _linspace,
}
