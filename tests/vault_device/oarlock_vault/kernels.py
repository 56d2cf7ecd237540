"""The primitive ops. NumPy stands in for the device's processor."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock import DType, Tensor
from oarlock.plugin import Backend, TensorSpec
from oarlock_vault.memory import elements

FLOATS = ["float32"]
NUMBERS = ["int64", *FLOATS]
ALL = ["bool", *NUMBERS]


def launch(formula: Callable[..., Any]) -> Callable[..., None]:
    """Make a kernel that runs a formula on the device's memory."""

    def kernel(*operands: Tensor, out: Tensor, **attributes: Any) -> None:
        with np.errstate(all="ignore"):
            elements(out)[...] = formula(*map(elements, operands), **attributes)

    return kernel


def wide(x: Any) -> Any:
    return x.astype(np.float64) if x.dtype.kind == "f" else x


def astype(x: Any, *, dtype: DType) -> Any:
    if x.dtype.kind != "f" or dtype.kind != "int":
        return x.astype(dtype.name)
    bounds = np.iinfo(dtype.name)
    inside = np.nan_to_num(x).astype(dtype.name)
    return np.where(x >= bounds.max, bounds.max, np.where(x <= bounds.min, bounds.min, inside))


def index_add(x: Any, index: Any, value: Any, *, axis: int) -> Any:
    total = wide(x).copy()
    np.add.at(total.swapaxes(0, axis), index, value.swapaxes(0, axis))
    return total


def rand(seed: Any, draw: Any, *, shape: tuple[int, ...], dtype: DType) -> Any:
    """Philox4x32-10, so that a seed gives the same values here as anywhere."""
    count, word = math.prod(shape), 2**32
    key_high, key_low = divmod(int(seed) % word**2, word)
    block: Any = np.arange((count + 3) // 4, dtype=np.uint64)
    b, a = divmod(block, word)
    d, c = divmod(np.full_like(block, int(draw) % word**2), word)
    for _ in range(10):
        (high_a, low_a), (high_c, low_c) = (
            divmod(a * 0xD2511F53, word),
            divmod(c * 0xCD9E8D57, word),
        )
        a, b, c, d = high_c ^ b ^ key_low, low_c, high_a ^ d ^ key_high, low_a
        key_low, key_high = (key_low + 0x9E3779B9) % word, (key_high + 0xBB67AE85) % word
    return (np.stack([a, b, c, d], 1).ravel()[:count] >> 8).reshape(shape) / 2**24


FORMULAS: dict[str, tuple[list[str], Callable[..., Any]]] = {
    **{op: (NUMBERS, getattr(np, op)) for op in "add multiply equal less max take".split()},
    **{op: (FLOATS, getattr(np, op)) for op in "divide pow exp log sqrt tanh sin cos".split()},
    "clone": (ALL, lambda x: x),
    "astype": (ALL, astype),
    "where": (ALL, np.where),
    "arange": (NUMBERS, lambda *, start, step, num, dtype: start + np.arange(num) * step),
    "erf": (FLOATS, np.vectorize(math.erf, otypes=[float])),
    "sum": (NUMBERS, lambda x, *, axis, dtype, keepdims: wide(x).sum(axis, keepdims=keepdims)),
    "matmul": (FLOATS, lambda x, y: wide(x) @ wide(y)),
    "index_add": (FLOATS, index_add),
    "rand": (FLOATS, rand),
}


def add_kernels(backend: Backend, launch: Any = launch, skipped: Any = ()) -> None:
    """A backend with 32-bit indices gets them in int32."""
    index = f"int{backend.limits.index_bits}"

    def held(dtypes: list[str]) -> list[str]:
        return [index if item == "int64" else item for item in dtypes]

    def other_dtypes(x: TensorSpec, *, dtype: DType) -> str | None:
        return None if dtype.name in held(ALL) else f"a vault has no {dtype.name}"

    for op, (dtypes, formula) in FORMULAS.items():
        decline = other_dtypes if op == "astype" else None
        if op not in skipped:
            register = backend.kernel(op, dtypes=held(dtypes), strided=True, decline=decline)
            register(launch(formula))
