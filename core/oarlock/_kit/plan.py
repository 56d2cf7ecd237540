"""Which cases a kernel gets. Simple ones come first, so that a failure is easy to read."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple, get_args

from oarlock._base.dtypes import DType, float32, float64, int32
from oarlock._declare.catalog import OpInfo
from oarlock._declare.parameters import ParameterKind
from oarlock._declare.samples import Extremes, Layout, Shape
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._kit.aspects import Aspect, has_gradient, runs_in_place
from oarlock._kit.scale import FEWER, MANY, PERIOD


class Batch(NamedTuple):
    """The op's samples for these settings: all, or the first `limit`."""

    shape: Shape
    layout: Layout = "contiguous"
    extremes: Extremes = False
    aspect: Aspect = "result"
    limit: int | None = None


# "sliced" differs from these only where there are many axes.
_LAYOUTS: list[Layout] = [item for item in get_args(Layout) if item != "sliced"]
_SMALL: list[Shape] = [
    (), (1,), (7,), (33,), (3, 4), (3, 1), (9, 17), (2, 3, 5), (2, 1, 3), (4, 3, 1),
]  # fmt: skip
_EMPTY: list[Shape] = [(0,), (5, 0), (2, 0, 3)]
# Around the widths of vectors, of unrolled loops, and of a GPU's warps and blocks.
_LENGTHS = [2, 4, 8, 15, 16, 17, 31, 32, 63, 64, 65, 128, 255, 256, 257, 1024, 1025]
# Larger than tiles, and than the threshold for multithreading.
_LARGE: list[Shape] = [(70_001,), (131, 419), (2001, 3), (5, 70, 75)]
_LARGE_SETTINGS: list[tuple[Layout, Extremes]] = [
    ("contiguous", False),
    ("offset", True),
    ("transposed", True),
    ("strided", False),
    ("broadcast", False),
]
# More elements than a GPU runs at once.
_HUGE = (1031, 1021)
# For costly ops: past LAPACK's blocks, and with enough matrices for several threads.
_MODERATE = [
    *map(Batch, [(1, 1), (2, 0, 3), (0, 3, 3), (2, 3, 4, 4), (70, 67), (70, 5, 6)]),
    Batch((3, 6, 5), "broadcast"),
    Batch((3, 5, 5), "transposed", True),
]
# Leaves a scalar tail for any SIMD width, and a vector body for widths up to 32.
_RAGGED = 35
# A backend's dtypes mostly share their loops, so the slowest cases run only in these.
_COMMON_DTYPES = float32, int32


# Axes that no loop can merge, in these layouts. The second has more than fit a short array.
_MANY_AXES: list[Shape] = [(2, 3, 2, 4, 3), (2, 2, 3, 2, 2, 2, 2, 2, 3)]
_MAPPING_RULES = "elementwise", "comparison", "conversion"
# Enough work for every core to have some at once, in a vector and in rows.
_CONTENDED: list[Shape] = [(2**19 + 3,), (2**13 + 1, 33)]


def batches(
    info: OpInfo, dtype: DType, quick: bool, large: bool = False, decomposed: bool = False
) -> Iterator[Batch]:
    new = NEW_OPS.get(info.name)
    if new is not None:
        # Broadcasting changes values.
        layouts = [item for item in _LAYOUTS if item != "broadcast"]
        yield from (Batch((), layout, aspect="expected") for layout in layouts)
    if new is None or new.reference is not None:
        # The sizes and layouts are for the kernels that a decomposition is made of.
        is_common = (dtype in _COMMON_DTYPES or len(info.dtypes) == 1) and not decomposed
        yield from _against_the_reference(info, dtype, quick or decomposed, is_common)
        if not decomposed:
            yield from _under_stress(info, quick, is_common)
        if not (decomposed or info._is_costly):
            yield from () if quick else _at_scale(info, is_common)
            yield from _past_int32(info) if large else ()
    if new is not None and has_gradient(info) and dtype is float64:
        yield from (Batch(shape, aspect="formula") for shape in [(3, 4), (7,), (2, 3, 5)])


def _under_stress(info: OpInfo, quick: bool, is_common: bool) -> Iterator[Batch]:
    shape = (9, 9) if info._is_costly else (9, 17)
    if is_common or not quick:
        yield Batch(shape, aspect="rewritten", limit=1 if quick else 3)
        yield Batch(
            shape,
            aspect="overwritten" if info._is_elementwise else "planned",
            limit=1 if quick else 3,
        )
    if info._is_costly:
        return
    if is_common and not quick:
        yield Batch(_LARGE[1], aspect="rewritten", limit=1)
        yield Batch(_LARGE[1], aspect="planned", limit=1)
        yield Batch(_LARGE[1], aspect="race", limit=1)
    if info._shape_rule == "scatter" and not quick:
        yield from (Batch(item, aspect="race") for item in _CONTENDED)


def _at_scale(info: OpInfo, is_common: bool) -> Iterator[Batch]:
    """More elements, rows and matrices than a GPU's grid has threads or blocks."""
    aspect: Aspect = "repeated_more" if is_common else "repeated"
    yield Batch((PERIOD, 3), aspect=aspect, limit=1 if info._shape_rule in _MAPPING_RULES else None)
    if not is_common:
        return
    if info._shape_rule in _MAPPING_RULES:
        yield Batch((PERIOD, 3), "transposed", aspect="repeated_more", limit=1)
    else:
        yield Batch((PERIOD, 2, 3, 3), aspect="repeated", limit=2)
    # What cannot be repeated: fills and ranges, and whole reductions, scans and sorts.
    if info._shape_rule in ("extreme", "position"):
        yield Batch((MANY,), aspect="last", limit=1)
    elif not info.operands or info._shape_rule in ("given_shape", "reduction"):
        yield Batch((MANY,), limit=1)
    elif info._shape_rule in ("along_axis", "scatter", "matmul"):
        yield Batch((FEWER,), limit=None if info._shape_rule == "scatter" else 1)


def _past_int32(info: OpInfo) -> Iterator[Batch]:
    yield Batch((9, 5), aspect="far")
    yield Batch(
        (PERIOD, 3), aspect="large", limit=1 if info._shape_rule in _MAPPING_RULES else None
    )


def _against_the_reference(
    info: OpInfo, dtype: DType, quick: bool, is_common: bool
) -> Iterator[Batch]:
    if info.name == "clone":
        yield Batch((3, 4), aspect="write")
        yield Batch((2, 3, 2, 3), "transposed", aspect="write")
        if not quick:
            yield from (Batch(shape, aspect="write") for shape in [(), (7,), _LARGE[1]])
            yield from (Batch((2, 3, 5), layout, aspect="write") for layout in _LAYOUTS)
    if info._is_costly:
        yield from _quick_results(is_common=False)
        yield from () if quick else _MODERATE
    else:
        yield from _quick_results(is_common) if quick else _all_results(is_common)
    for extremes in named_extremes(dtype):
        yield Batch((_RAGGED,), extremes=extremes, limit=1 if quick else None)
        if not quick:
            yield Batch((_RAGGED, _RAGGED), extremes=extremes)
    if dtype.kind == "bool" or ParameterKind.CONDITION in info._gradient.kinds.values():
        yield Batch((3, _RAGGED), extremes="bytes")
        if not quick:
            yield Batch((9, 17), "strided", "bytes")
            yield Batch((4, 3), "broadcast", "bytes")
        if runs_in_place(info):
            yield Batch((_RAGGED,), extremes="bytes", aspect="in_place", limit=1)
    if info._is_elementwise and dtype.kind in ("float", "complex"):
        yield Batch((_RAGGED,), extremes="huge", limit=1 if quick else None)
    if runs_in_place(info):
        yield Batch((_RAGGED,), aspect="in_place", limit=1 if quick else None)
        if not quick:
            yield Batch((5, 5), "transposed", aspect="in_place")
            yield Batch((9, 17), "offset", True, aspect="in_place")
            yield Batch(_LARGE[0], aspect="in_place", limit=1)
    if has_gradient(info) and dtype.kind == "float":
        yield Batch((3, 4), aspect="gradient", limit=1 if quick else None)
        if not quick:
            yield Batch((), aspect="gradient")
            yield Batch((2, 3, 5), "strided", aspect="gradient")
    if info._raises is not None:
        yield Batch((3, 3) if info._is_costly else (_RAGGED,), aspect="error")
        if not quick and not info._is_costly:
            yield Batch(_LARGE[0], aspect="error", limit=2)


def named_extremes(dtype: DType) -> list[Extremes]:
    if dtype.kind == "float":
        return ["nan", "lowest", "highest", "zero"]
    return [] if dtype.kind == "complex" else ["lowest", "highest"]


def _all_results(is_common: bool) -> Iterator[Batch]:
    for extremes, layout, shape in itertools.product([False, True], _LAYOUTS, _SMALL):
        if shape or layout == "contiguous":
            yield Batch(shape, layout, extremes)
    yield from itertools.starmap(Batch, itertools.product(_EMPTY, _LAYOUTS))
    yield Batch((3, 2, 5, 4), "sliced")
    yield from (Batch(_MANY_AXES[0], item) for item in ("contiguous", "transposed", "sliced"))
    yield Batch(_MANY_AXES[1], "sliced", limit=None if is_common else 1)
    yield from (Batch((length,), limit=1) for length in _LENGTHS)
    for shape, settings in itertools.product(_LARGE, _LARGE_SETTINGS):
        yield Batch(shape, *settings)
    if is_common:
        yield Batch(_HUGE, limit=1)


def _quick_results(is_common: bool) -> Iterator[Batch]:
    yield Batch(())
    yield Batch((5, 0))
    yield Batch((3, 4), "transposed")
    yield Batch((2, 3, 5), "strided")
    yield Batch((4, 3), "broadcast")
    yield Batch((9, 67), "offset", True)
    if is_common:
        yield Batch(_MANY_AXES[0], "sliced")
        yield Batch(_LARGE[0], limit=1)
        yield Batch((67, 131), extremes=True)
