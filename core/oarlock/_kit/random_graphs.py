"""Checking a backend's compiler on seeded random graphs of the ops that it supports.

A graph has shared values, weights, broadcasts, views and several outputs, which is where fusion,
layouts and the reuse of buffers go wrong. Its steps are continuous, so that errors stay small. A
result may be off by a few times as much as it moves when each step errs by its op's tolerance.
"""

import math
import random
import re
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oarlock._base import dtypes
from oarlock._base.dtypes import DType, numpy_dtype
from oarlock._base.places import HOST, Place, placed_on
from oarlock._declare.catalog import FUNCTIONS
from oarlock._dispatch.compilers import Compiler
from oarlock._dispatch.limits import Limits
from oarlock._interchange.arrays import asarray
from oarlock._kit.compare import require_close
from oarlock._kit.compiled import Compiled, values_like
from oarlock._kit.reference import on_host, on_reference
from oarlock._kit.tolerance import in_double, relative_tolerance
from oarlock._native import Tensor

NAME = "random graphs"  # What reports have in the place of an op's name.
DTYPES = dtypes.int32, dtypes.int64, dtypes.float16, dtypes.float32, dtypes.float64
_ROWS, _OTHER_ROWS = 7, 11  # The length that may be open, and what it is in one of the runs.
_MOST_STEPS, _ATTEMPTS = 12, 150
_LARGEST = 100  # Of any element, so that nothing overflows.
_NOISY_RUNS, _MARGIN = 4, 4


def count(dtype: DType, quick: bool) -> int:
    return (20 if quick else 200) // (1 if dtype is dtypes.float32 else 4)


class _Kind(NamedTuple):
    """A step takes a value, another of the same shape, and weights whose shapes suit the first."""

    code: str  # An expression in x, y, w, b, and the ops by their names.
    weights: Callable[[Sequence[int]], Sequence[Sequence[int]]] = lambda shape: ()
    is_product: bool = False


def _row(shape: Sequence[int]) -> list[Sequence[int]]:
    return [shape[-1:]] * 2


def _matrix(shape: Sequence[int]) -> list[Sequence[int]]:
    return [(shape[-1], 4), (4,)]


def _channels(shape: Sequence[int]) -> list[Sequence[int]]:
    return [shape[1:2]] * 2


_KINDS = [
    *map(_Kind, ["x + y", "x - y", "y - x", "x * y", "maximum(x, y)", "-x", "abs(x)", "relu(x)"]),
    *map(_Kind, ["x + 2", "3 - x", "x * 2", "x * x", "x / (y * y + 1)", "clip(x, -1, 2)"]),
    *(_Kind(f"{name}(x)") for name in "tanh sigmoid gelu silu sin erf clone".split()),
    *map(_Kind, ["exp(-abs(x))", "sqrt(x * x + 1)", "where(x > y, x, y)", "x * sigmoid(x)"]),
    *map(_Kind, ["softmax(x, -1)", "softmax(x, 0)", "x - mean(x, -1, True)", "max(x, 0, True)"]),
    *map(_Kind, ["sum(x, -1)", "x + sum(y, 1, keepdims=True)", "concat([x, y], -1)"]),
    *map(_Kind, ["x.mT", "moveaxis(x, 1, -1)", "x[:, ::-1]", "x[..., 1::2]", "x[:, 0]"]),
    *map(_Kind, ["x[:, None]", "x.reshape([x.shape[0], -1])", "flip(x, 0)", "x[1:] + y[:-1]"]),
    *map(_Kind, ["max_pool2d(x, 2, 1)", "avg_pool2d(x, 2, 1)"]),
    *(
        _Kind(code, _row)
        for code in ("x + w", "w * x", "x * w + b", "layer_norm(x, x.shape[-1], w, b, 0.1)")
    ),
    _Kind("batch_norm(x, w, b * b + 1, b, w)", _channels),
    _Kind("x @ y.mT", is_product=True),
    *(_Kind(code, _matrix, True) for code in ("x @ w", "x @ w + b", "linear(x, w, b)")),
    _Kind("conv2d(x, w, b, padding=1)", lambda shape: [(4, shape[1], 3, 3), (4,)], True),
]


class _Step(NamedTuple):
    kind: _Kind
    operands: list[int]  # The positions of x, y, w and b among the graph's values.

    def __call__(self, values: Sequence[Any]) -> Any:
        names = dict(zip("xywb", (values[i] for i in self.operands), strict=False))
        return eval(self.kind.code, {}, FUNCTIONS | names)  # Its text is in reports.


class RandomGraph:
    """Its values are its inputs and weights, and the results of its steps, in the order of use."""

    def __init__(self, compiler: Compiler, place: Place, dtype: DType, seed: int) -> None:
        self._compiler, self._place, self._dtype = compiler, place, dtype
        self._random, self._draws = random.Random(seed), np.random.default_rng(seed)
        shape = self._random.choice([(_ROWS, 6), (_ROWS, 3, 8), (_ROWS, 4, 5, 6)])
        self._values = [self._drawn(shape), self._drawn(shape)]
        self._longer = [self._drawn((_OTHER_ROWS, *shape[1:])) for _ in range(2)]
        self._leaves, self._steps = [0, 1], dict[int, _Step]()
        count = self._random.randint(2, _MOST_STEPS)
        with on_reference(), placed_on(HOST):
            for _ in range(_ATTEMPTS):
                if len(self._steps) < count:
                    self._try_step()
        read = {position for step in self._steps.values() for position in step.operands[:1]}
        self._outputs = [i for i in self._steps if i not in read or self._random.random() < 0.2]

    def check(self, limits: Limits) -> bool:
        """Raise Mismatch, or return whether the compiler supports any graph."""
        leaves = [self._values[position] for position in self._leaves]
        compiled = self._compiled(self._run, leaves, range(2, len(leaves)))
        if not self._steps or compiled is None:
            return False
        inputs, weights = leaves[:2], leaves[2:]
        runs = [inputs, [self._drawn(x.shape) for x in inputs], inputs]
        if self._compiler.open_lengths:
            runs.insert(1, self._longer[:2])
        placed = [weight.to(self._place) for weight in weights]
        for number, given in enumerate(runs, 1):
            results = compiled([*(x.to(self._place) for x in given), *placed])
            expected, bounds = self._expected([*given, *weights], limits)
            for i, position in enumerate(self._outputs):
                what = f"in run {number} of `{self}`, v{position}"
                right = expected[i].astype(self._dtype)
                require_close(what, results[i].to(HOST), right, partial(float, bounds[i]))
        return True

    def __str__(self) -> str:
        def code(step: _Step) -> str:
            names = dict(zip("xywb", step.operands, strict=False))
            return re.sub(r"\b[xywb]\b", lambda found: f"v{names[found[0]]}", step.kind.code)

        leaves = (f"v{i}: {list(self._values[i].shape)}" for i in self._leaves)
        return "; ".join([*leaves, *(f"v{i} = {code(step)}" for i, step in self._steps.items())])

    def _drawn(self, shape: Sequence[int]) -> Tensor:
        values = self._draws.uniform(-2.5, 2.5, shape) / (1 if self._dtype.kind == "int" else 2)
        return asarray(np.asarray(values, numpy_dtype(self._dtype)), device=HOST)

    def _compiled(
        self, function: Callable[..., Any], tensors: list[Tensor], weights: range
    ) -> Compiled | None:
        values = values_like(tensors[:2], lambda n: self._compiler.open_lengths and n == _ROWS)
        values += values_like(tensors[2:], lambda _: False)
        for value in values:
            value.place = self._place
        return Compiled.of(self._compiler, function, values, weights, self._place)

    def _try_step(self) -> None:
        """A step must suit both numbers of rows, and the compiler."""
        choose, values, longer = self._random.choice, self._values, self._longer
        computed = [0, 1, *self._steps]
        x = computed[-1] if self._random.random() < 0.6 else choose(computed)
        shapes = [(item.shape, other.shape) for item, other in zip(values, longer, strict=True)]
        y = choose([i for i in computed if shapes[i] == shapes[x] and i != x] or [x])
        kind = choose(_KINDS)
        weights = list(map(self._drawn, kind.weights(values[x].shape)))
        given = [values[x], values[y], *weights]
        alone = _Step(kind, list(range(len(given))))
        try:
            result, other = alone(given), alone([longer[x], longer[y], *weights])
        except (IndexError, TypeError, ValueError):
            return
        if result.dtype is not self._dtype or result.size == 0 or result.ndim < 2:
            return
        if max(np.abs(in_double(on_host(item))).max() for item in (result, other)) > _LARGEST:
            return
        if self._compiled(lambda *x: alone(x), given, range(2, len(given))) is not None:
            positions = list(range(len(values), len(values) + len(weights)))
            self._leaves += positions
            values += [*weights, result]
            longer += [*weights, other]
            self._steps[len(values) - 1] = _Step(kind, [x, y, *positions])

    def _run(self, *leaves: Any, disturb: Callable[..., Any] | None = None) -> list[Any]:
        values: Any = dict(zip(self._leaves, leaves, strict=True))
        for position, step in self._steps.items():
            result = step(values)
            values[position] = result if disturb is None else disturb(result, step)
        return [values[position] for position in self._outputs]

    def _expected(self, leaves: list[Tensor], limits: Limits) -> tuple[list[Tensor], list[float]]:
        """Return the results in double precision, and how far from those an engine's may be."""
        tolerance = relative_tolerance(self._dtype) if self._dtype.kind == "float" else 0

        def disturb(result: Tensor, step: _Step) -> Tensor:
            is_coarse = step.kind.is_product and limits.product_bits is not None
            error = max(tolerance, 2.0 ** -(limits.product_bits or math.inf) * is_coarse)
            noise = self._draws.choice([-error, error], result.shape)
            return result + asarray(noise) * (result.abs().max() + 1)

        with on_reference(), placed_on(HOST):
            if not tolerance:
                return self._run(*leaves), [0.0] * len(self._outputs)
            wide = [x.astype(dtypes.float64) for x in leaves]
            expected = self._run(*wide)
            runs = [self._run(*wide, disturb=disturb) for _ in range(_NOISY_RUNS)]
            moved = (
                [(x - y).abs().max().item() for x, y in zip(run, expected, strict=True)]
                for run in runs
            )
            return expected, [_MARGIN * max(sizes) for sizes in zip(*moved, strict=True)]
