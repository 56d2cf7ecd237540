"""Elementwise ops. Each is a program of one stage, and `fused_map` one of several."""

import itertools
import math
import struct
from collections.abc import Callable, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

from oarlock import DType, Tensor
from oarlock.plugin import Backend, TensorSpec
from oarlock_opencl.device import TYPES, longs, open_device, source_of, vectors_in
from oarlock_opencl.formulas import FORMULAS, formula

_AXES = 6  # As in map.cl. Any further ones are looped over here.
_MOST_OPERANDS = 12  # So that the arguments fit the kilobyte that every device allows.
_WORDS = {"true": "1", "false": "0", "inf": "INFINITY", "-inf": "-INFINITY", "nan": "NAN"}


class Stage(NamedTuple):
    """As in `fused_map`. An argument is a register's number, a float's text, or None."""

    op: str
    dtype: str
    arguments: tuple[int | str | None, ...]


@cache
def _source(dtypes: tuple[str, ...], stages: tuple[Stage, ...]) -> str:
    types = [TYPES[item] for item in dtypes]
    parameters = [f"global const {kind}* in{i}" for i, kind in enumerate(types)]
    body = [f"const {kind}16 r{i} = LOAD({kind}, {i});" for i, kind in enumerate(types)]
    for op, dtype, arguments in stages:
        computed_in = types[int(arguments[op == "where"] or 0)]
        texts = [f"r{x}" if isinstance(x, int) else x and f"((float16)({x}))" for x in arguments]
        value = formula(op, computed_in, TYPES[dtype], texts)
        body.append(f"const {TYPES[dtype]}16 r{len(types)} = {value};")
        types.append(TYPES[dtype])
    return "\n".join(
        [
            f"#define OPERANDS {len(dtypes)}",
            f"#define PARAMETERS {', '.join([*parameters, f'global {types[-1]}* out'])}",
            f"#define BODY {' '.join(body)} STORE({types[-1]}, r{len(types) - 1});",
            source_of("vectors"),
            source_of("map"),
        ]
    )


@lru_cache(maxsize=4096)
def _layout(
    shape: tuple[int, ...], strides: tuple[tuple[int, ...], ...]
) -> tuple[int, bytes, list[tuple[int, ...]]]:
    """Return the count of work-items, map.cl's Layout, and the tensors' offsets for each launch."""
    lengths, steps = [1], [(0,) * len(strides)]
    for length, step in reversed(list(zip(shape, zip(*strides, strict=True), strict=True))):
        if lengths[-1] == 1:
            lengths[-1], steps[-1] = length, step
        elif length == 1 or step == tuple(item * lengths[-1] for item in steps[-1]):
            lengths[-1] *= length
        else:
            lengths.append(length)
            steps.append(step)
    shifts = [
        tuple(
            sum(map(math.prod, zip(at, x, strict=True))) for x in zip(*steps[_AXES:], strict=True)
        )
        for at in itertools.product(*map(range, lengths[_AXES:]))
    ]
    rank, vectors = min(len(lengths), _AXES), vectors_in(lengths[0])
    items = vectors * math.prod(lengths[1:rank])
    rows = ([*row[:rank], *[0] * (_AXES - rank)] for row in (lengths, *zip(*steps, strict=True)))
    return items, longs(items, vectors, rank, *itertools.chain(*rows)), shifts


def _bits(number: Any, dtype: str) -> int:
    """A double that is too large becomes an infinity, as `struct` would not have it."""
    if dtype != "float32":
        return int(number)
    try:
        return int.from_bytes(struct.pack("<f", number), "little")
    except OverflowError:
        return _bits(number * math.inf, dtype)


def run_map(
    stages: tuple[Stage, ...], operands: Sequence[Any], dtypes: tuple[str, ...], out: Tensor
) -> None:
    """An operand is a tensor of the result's shape, or a number."""
    device, still = open_device(out.place.index), (0,) * out.ndim
    buffers, offsets, strides = [], [], []
    for item, dtype in zip([*operands, out], [*dtypes, ""], strict=True):
        is_tensor = isinstance(item, Tensor)
        buffer, offset = device.locate(item) if is_tensor else (None, _bits(item, dtype))
        buffers.append(buffer)
        offsets.append(offset)
        strides.append(item.strides if is_tensor else still)
    items, layout, shifts = _layout(tuple(out.shape), tuple(strides))
    for shift in shifts:
        at = map(sum, zip(offsets, shift, strict=True)) if shift else offsets
        device.launch(_source(dtypes, stages), "map", items, *buffers, layout, longs(*at))


def _kernel(op: str, dtype: str) -> Callable[..., None]:
    def kernel(*operands: Any, out: Tensor, **attributes: Any) -> None:
        # Attributes go as numbers, so that a new learning rate needs no new program.
        values = [*operands, *(attributes.values() if op != "astype" else ())]
        given, registers = [item for item in values if item is not None], itertools.count()
        stage = Stage(
            op, out.dtype.name, tuple(x if x is None else next(registers) for x in values)
        )
        dtypes = ("bool", dtype, dtype) if op == "where" else (dtype,) * len(given)
        run_map((stage,), given, dtypes, out)

    return kernel


@lru_cache(maxsize=1024)
def _stages(program: str) -> tuple[Stage, ...]:
    def argument(word: str) -> int | str | None:
        value = word.rpartition("=")[2]
        if word.startswith("%"):
            return int(word[1:])
        return None if value == "none" else _WORDS.get(value) or f"{float(value)!r}f"

    texts = (text.split() for text in program.split("; "))
    return tuple(Stage(op, dtype, tuple(map(argument, words))) for op, dtype, *words in texts)


def fused_map(operands: list[Tensor], *, program: str, dtype: DType, out: Tensor) -> None:
    run_map(_stages(program), operands, tuple(item.dtype.name for item in operands), out)


def _lacks_a_stage(operands: list[TensorSpec], *, program: str, dtype: DType) -> str | None:
    dtypes = [item.dtype.name for item in operands]
    if len(dtypes) > _MOST_OPERANDS or not TYPES.keys() >= set(dtypes):
        return "it has too many operands, or one of another dtype"
    for op, result, arguments in _stages(program):
        computed_in = dtypes[int(arguments[op == "where"] or 0)]
        if op not in FORMULAS or computed_in not in FORMULAS[op][0] or result not in TYPES:
            return f"there is no formula for {op} from {computed_in} to {result}"
        dtypes.append(result)
    return None


def _other_dtype(x: TensorSpec, *, dtype: DType) -> str | None:
    return None if dtype.name in TYPES else f"there are no kernels in {dtype.name}"


def add_kernels(backend: Backend) -> None:
    for op, (dtypes, _) in FORMULAS.items():
        for dtype in dtypes:
            backend.kernel(
                op,
                dtypes=dtype,
                strided=True,
                in_place=True,
                host_scalars=True,
                decline=_other_dtype if op == "astype" else None,
            )(_kernel(op, dtype))
    options: dict[str, Any] = {"strided": True, "in_place": True, "decline": _lacks_a_stage}
    backend.kernel("fused_map", dtypes="float32", **options)(fused_map)
