"""The suite of everyday calls: what programs do between the ops that benchmarks usually time."""

from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from oarlock_cli._bench.cases import Case
from oarlock_cli._bench.libraries import OURS, PEERS
from oarlock_cli._samples import Shape

Maker = Callable[[np.random.Generator], Any]

_POOLED = "y = F.max_pool2d(a, 3, 2, 1); g = xp.ones_like(y)"
_POOLING_SETUPS = {
    **dict.fromkeys((OURS, "paddle"), f"a.stop_gradient = False; {_POOLED}"),
    "torch": f"a.requires_grad = True; {_POOLED}",
}


def _normal(*shape: int, dtype: Any = np.float32) -> Maker:
    return lambda random: random.standard_normal(shape, np.float32).astype(dtype, copy=False)


def _below(limit: int, *shape: int, dtype: Any = np.int64) -> Maker:
    return lambda random: random.integers(0, limit, shape, dtype)


def _then(maker: Maker, change: Callable[[Any], Any]) -> Maker:
    return lambda random: change(maker(random))


def _case(
    name: str,
    op: str,
    expression: str,
    shape: Shape,
    inputs: Mapping[str, Maker] = {},
    dtype: str = "float32",
    **others: str | None,
) -> Case:
    """Unless `inputs` says otherwise, `a` is normal noise of this shape and dtype."""

    def make_inputs() -> dict[str, Any]:
        random = np.random.default_rng(0)
        element = ml_dtypes.bfloat16 if dtype == "bfloat16" else dtype
        makers = {"a": _normal(*shape, dtype=element), **inputs}
        return {variable: make(random) for variable, make in makers.items()}

    expressions = dict.fromkeys((OURS, *PEERS), expression) | others
    setups = _POOLING_SETUPS if op == "max_pool2d_grad" else {}
    return Case(name, op, shape, dtype, expressions, make_inputs, None, setups=setups)


def _indexing(odd: bool) -> list[Case]:
    table, long = ((30_011, 77), 777_001) if odd else ((40_000, 100), 1_000_000)
    cache, side = ((3, 5, 777, 40), 777) if odd else ((4, 8, 1024, 64), 1000)
    rows = {"s": _below(table[0], 10)}
    step = {
        "b": lambda _: np.arange(cache[0]),
        "pos": _below(cache[2], cache[0]),
        "v": _normal(*cache[:2], cache[3]),
    }
    many = {"s": _below(table[0], table[0] // 2), "v": _normal(table[0] // 2, table[1])}
    rare = {"mask": _then(_below(1000, long), lambda draws: draws == 0)}
    return [
        _case("a[s, :50]", "take", "a[s, :50]", table, rows),
        _case("a[:, ::2][s]", "take", "a[:, ::2][s]", table, rows),
        _case("a[[1, 2]]", "take", "a[[1, 2]]", table),
        _case(
            "kv[b, :, pos] = v",
            "index_copy",
            "a.__setitem__((b, slice(None), pos), v) or a",
            cache,
            step,
        ),
        _case("a mask with few hits", "take", "a[mask]", (long,), rare),
        _case(
            "index_add",
            "index_add",
            "xp.index_add(a, s, 0, v)",
            table,
            many,
            numpy="(t := a.copy(), xp.add.at(t, s, v))[0]",
            torch="a.index_add(0, s, v)",
        ),
        _case(
            "take_along_axis",
            "take",
            "xp.take_along_axis(a, s, 1)",
            (side, side),
            {"s": _below(side, side, side)},
            torch="a.gather(1, s)",
        ),
    ]


def _products(odd: bool) -> list[Case]:
    depth, width = (777, 2503) if odd else (768, 3072)
    m, k, n = (77, 315, 555) if odd else (128, 384, 512)
    halves = {"float16": np.float16, "bfloat16": ml_dtypes.bfloat16}
    return [
        *(
            _case(
                f"x @ W.T in {name}, {rows} row{'s' * (rows > 1)}",
                "matmul",
                "a @ w.T",
                (rows, depth),
                {"w": _normal(width, depth, dtype=dtype)},
                name,
                numpy="(a @ w.T).astype(a.dtype, copy=False)",
            )
            for name, dtype in halves.items()
            for rows in (1, 7 if odd else 8)
        ),
        _case(
            "matmul in bfloat16",
            "matmul",
            "a @ b",
            (m, k),
            {"b": _normal(k, n, dtype=ml_dtypes.bfloat16)},
            "bfloat16",
            numpy="(a @ b).astype(a.dtype)",
        ),
        _case("one row @ matrix", "matmul", "a @ b", (1, depth), {"b": _normal(depth, width)}),
    ]


def _arranging(odd: bool) -> list[Case]:
    parts, square = ((7_001, 13), (777, 1237)) if odd else ((10_000, 16), (1000, 1000))
    listed = {"a": _then(_normal(*parts), list)}
    return [
        _case(
            "to_tensor of a list of tensors",
            "concat",
            "xp.to_tensor(a)",
            parts,
            listed,
            numpy="xp.array(a)",
            torch="xp.stack(a)",
            paddle="xp.stack(a)",
        ),
        _case(f"stack of {parts[0]}", "concat", "xp.stack(a)", parts, listed),
        _case("unstack", "slice", "xp.unstack(a)[-1]", parts, torch="xp.unbind(a)[-1]"),
        _case("tril", "triangle", "xp.tril(a)", square),
        _case("a.T + b.T", "add", "a.T + b.T", square, {"b": _normal(*square)}),
    ]


def _ordering(odd: bool) -> list[Case]:
    long = 177_001 if odd else 200_000
    keys = {
        "sorted": ("float32", _then(_normal(long), np.sort)),
        "equal": ("float32", _then(_normal(long), np.ones_like)),
        "int8": ("int8", _below(128, long, dtype=np.int8)),
    }
    ids = {"a": _below(50_000, long), "b": _below(50_000, 1000)}
    return [
        *(
            _case(
                f"argsort of {kind} keys",
                "argsort",
                "xp.argsort(a, stable=True)",
                (long,),
                {"a": maker},
                dtype,
            )
            for kind, (dtype, maker) in keys.items()
        ),
        _case("isin", "take", "xp.isin(a, b)", (long,), ids, "int64"),
    ]


def _maths(odd: bool) -> list[Case]:
    long, count = (777_001, 7_001) if odd else (1_000_000, 10_000)
    table, rows = ((30_011, 77), (777, 1001)) if odd else ((40_000, 100), (1000, 1024))
    images, signal = ((7, 37, 45, 51), 100_000) if odd else ((16, 64, 48, 48), 2**17)
    vector, stack = (long,), (count, 3, 3)
    regular = {"a": _then(_normal(*stack), lambda x: x + 6 * np.eye(3, dtype=np.float32))}
    affine = dict.fromkeys("wb", _normal(rows[1], dtype=np.float16))
    return [
        _case("vector_norm", "euclidean_norm", "xp.linalg.vector_norm(a)", vector),
        _case("vector_norm of rows", "euclidean_norm", "xp.linalg.vector_norm(a, axis=1)", table),
        _case(
            "a ** b", "pow", "a ** b", vector, {"a": _then(_normal(long), abs), "b": _normal(long)}
        ),
        _case("isclose", "less_equal", "xp.isclose(a, b)", vector, {"b": _normal(long)}),
        _case("sum in float16", "sum", "a.sum()", vector, dtype="float16"),
        _case(
            "layer_norm in float16",
            "layer_norm",
            "F.layer_norm(a, a.shape[1:], w, b)",
            rows,
            affine,
            "float16",
            numpy=None,
        ),
        _case(f"inv of {count} 3x3", "inv", "xp.linalg.inv(a)", stack, regular),
        _case(f"det of {count} 3x3", "det", "xp.linalg.det(a)", stack, regular),
        _case("rfft of rows", "rfft", "xp.fft.rfft(a)", rows),
        _case(f"fft {signal}", "fft", "xp.fft.fft(a)", (signal,), dtype="complex64"),
        _case(
            "gradient of max_pool2d",
            "max_pool2d_grad",
            "xp.grad(y, a, g, retain_graph=True)[0]",
            images,
            numpy=None,
            torch="xp.autograd.grad(y, a, g, retain_graph=True)[0]",
        ),
    ]


def everyday(odd: bool = False) -> list[Case]:
    """`odd` avoids round numbers and whole vectors."""
    groups = _indexing, _arranging, _ordering, _maths, _products
    return [case for group in groups for case in group(odd)]
