"""The ops that give views."""

import itertools
from collections.abc import Sequence
from typing import Any

from oarlock._graph.lengths import Dims, are_known
from oarlock.onnx._export.keys import LEAST, WHOLE, part
from oarlock.onnx._export.rules import rule
from oarlock.onnx._export.wires import (
    Number,
    Wire,
    expanded,
    length_of,
    lengths_of,
    op,
    permuted,
    product,
    reshaped,
    scalar,
    swapped,
    vector,
    where,
)

rule("matrix_transpose", "moves")(swapped)
rule("permute_dims", "moves")(lambda x, *, axes: permuted(x, axes))
rule("transpose", "moves")(lambda x, *, perm, other: permuted(x, perm))
rule("broadcast_to", "moves")(lambda x, *, shape: expanded(x, shape))


@rule("expand_dims", "moves")
def _expand_dims(x: Wire, *, axis: Sequence[int]) -> Wire:
    return part(x, [None if i in axis else WHOLE for i in range(x.ndim + len(axis))])


@rule("squeeze", "moves")
def _squeeze(x: Wire, *, axis: Sequence[int] | None) -> Wire:
    axes = [i for i, n in enumerate(x.dims) if n == 1] if axis is None else sorted(axis)
    if any(x.dims[i] != 1 for i in axes):  # A run must check those lengths.
        return op("Squeeze", x, axes)
    return part(x, [0 if i in axes else WHOLE for i in range(x.ndim)])


@rule("flip", "moves")
def flip(x: Wire, *, axis: Sequence[int] | None) -> Wire:
    axes = list(range(x.ndim) if axis is None else axis)
    if not axes:
        return x
    return op("Slice", x, [-1] * len(axes), [LEAST] * len(axes), axes, [-1] * len(axes))


def reshape(x: Wire, shape: Sequence[Number], result: Dims, may_hold_zero: bool) -> Wire:
    """`result` is the inferred shape. `may_hold_zero` is whether a run's entries may keep a length.

    Runtimes fuse best across a constant shape, in which 0 keeps a length and -1 is worked out.
    """
    if result == x.dims:
        return x
    kept = [new == old for new, old in zip(result, x.dims, strict=False)] + [False] * len(result)
    plain: list[Any] = [
        n if isinstance(n, int) else 0 if is_kept else -1
        for n, is_kept in zip(result, kept, strict=False)
    ]
    # Beside a kept length of 0, nothing could be worked out.
    is_decided = -1 not in plain or (plain.count(-1) == 1 and (0 not in plain or -1 in shape))
    # A 0 that was given keeps no length of an empty tensor, but leading ones are meant to.
    has_late_zero = 0 in itertools.dropwhile(lambda n: n == 0, shape)
    if is_decided and 0 not in result and not (has_late_zero and not are_known(x.dims)):
        return op("Reshape", x, plain)
    if not (may_hold_zero or 0 in shape) or 0 in x.dims:
        return reshaped(x, shape)
    own = [length_of(x, axis) if axis < x.ndim else 0 for axis in range(len(shape))]
    wanted = vector(shape)
    keeps = wanted.equals(0) & (scalar(product(lengths_of(x))) > 0)
    return op("Reshape", x, where(keeps, vector(own), wanted), allowzero=1)
