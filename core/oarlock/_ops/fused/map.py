"""A program of elementwise ops on operands of any real dtypes, as one op."""

from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Annotated, Any, NamedTuple

from oarlock import _native
from oarlock._base import dtypes
from oarlock._base.dtypes import DType, DTypeLike
from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import OPS, OpInfo, op
from oarlock._declare.parameters import OpParameter, OwnDType, ParameterKind
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._native import Tensor
from oarlock._ops.fused.chain import in_broadcast_shape

MOST_STAGES = 32
# Beside 0-D ones. A plan gives no more, and a kernel may decline more.
MOST_OPERANDS = 8

_DTYPES = rules.ORDERED.accepts
_PARAMETER_KINDS = (
    *(ParameterKind.TENSOR, ParameterKind.TENSOR_OR_SCALAR, ParameterKind.CONDITION),
    *(ParameterKind.BOOL, ParameterKind.INT, ParameterKind.FLOAT, ParameterKind.NUMBER),
)
_WORDS = {"none": None, "true": True, "false": False}


class Stage(NamedTuple):
    """One op of a program. Registers number the call's operands, and then the stages' results."""

    op: str
    dtype: DType  # Of its result, and so what `astype` converts to.
    operands: tuple[int | None, ...]  # Registers. None omits an optional operand.
    attributes: tuple[float | None, ...] = ()  # In the op's order. `astype` has none.


def _parameters(info: OpInfo) -> tuple[list[OpParameter], list[OpParameter]]:
    """Return the operands and the attributes that a stage gives to the op."""
    function: Any = info.function
    given = [item for item in function._signature.parameters if item.reaches_kernels]
    operands = [item for item in given if item.is_operand]
    return operands, [] if info.name == "astype" else [x for x in given if not x.is_operand]


def can_be_stage(info: OpInfo, dtype: DType) -> bool:
    """Return whether a program may hold this op, computing in `dtype`.

    That is so for oarlock's own elementwise ops, unless they refuse some values, as integer
    division does. For `astype`, `dtype` is its operand's. No stage gives a complex result.
    """
    operands, attributes = _parameters(info)
    return (
        info._shape_rule in ("elementwise", "comparison", "conversion")
        and info.name.isidentifier()
        and dtype in _DTYPES
        and dtype in info.dtypes
        and (info._raises is None or dtype.kind == "float")
        and all(x.kind in _PARAMETER_KINDS and not x.own_dtypes for x in (*operands, *attributes))
    )


def encode(stages: Iterable[Stage]) -> str:
    """Return the text that `fused_map` takes as its program."""
    return "; ".join(map(_text_of, stages))


def _text_of(stage: Stage) -> str:
    words = [stage.op, stage.dtype.name]
    words += ["none" if register is None else f"%{register}" for register in stage.operands]
    for parameter, value in zip(_parameters(OPS[stage.op])[1], stage.attributes, strict=True):
        words.append(f"{parameter.name}={str(_as_attribute(parameter, value)).lower()}")
    return " ".join(words)


def _as_attribute(parameter: OpParameter, value: Any) -> float | None:
    if value is None and parameter.takes_none:
        return None
    if parameter.kind is ParameterKind.BOOL:
        return bool(value)
    is_number = parameter.kind is ParameterKind.NUMBER
    if parameter.kind is ParameterKind.INT or (is_number and isinstance(value, int)):
        return dtypes.as_int64(int(value))
    return float(value)


@lru_cache(maxsize=1024)
def decode(program: str) -> tuple[Stage, ...]:
    """Return the stages of a program. It must be spelled just as `encode` spells it."""
    texts = program.split("; ")
    if len(texts) > MOST_STAGES:
        raise ValueError(
            f"fused_map: program must have at most {MOST_STAGES} stages, got {len(texts)}"
        )
    return tuple(map(_stage_of, texts))


def _stage_of(text: str) -> Stage:
    name, *words = text.split(" ")
    if name not in OPS or not any(can_be_stage(OPS[name], dtype) for dtype in _DTYPES):
        raise ValueError(f"fused_map: a stage must start with an elementwise op, got {text!r}")
    operands, attributes = _parameters(OPS[name])
    try:
        dtype, *words = words
        stage = Stage(
            name,
            dtypes.BY_NAME[dtype],
            tuple(
                None if word == "none" and item.takes_none else int(word[1:])
                for item, word in zip(operands, words[: len(operands)], strict=True)
            ),
            tuple(_value_of(word.partition("=")[2]) for word in words[len(operands) :]),
        )
        if _text_of(stage) == text:
            return stage
    except (KeyError, OverflowError, TypeError, ValueError):
        pass
    form = [name, "DTYPE", *(f"%{item.name.upper()}" for item in operands)]
    form += [f"{item.name}={item.kind.name}" for item in attributes]
    raise ValueError(f"fused_map: a stage must have the form {' '.join(form)!r}, got {text!r}")


def _value_of(word: str) -> float | None:
    if word in _WORDS:
        return _WORDS[word]
    return int(word) if word.lstrip("-").isdigit() else float(word)


def check_program(operands: list[DType], *, program: str, dtype: DType) -> None:
    registers = list(operands)
    for stage in decode(program):
        _check_stage(stage, registers)
        registers.append(stage.dtype)
    if registers[-1] is not dtype:
        raise TypeError(
            f"fused_map: dtype must be the last stage's, {registers[-1].name}, got {dtype.name}"
        )


def _check_stage(stage: Stage, registers: list[DType]) -> None:
    info, prefix = OPS[stage.op], f"fused_map: in {_text_of(stage)!r},"
    promoted = {}
    for parameter, register in zip(_parameters(info)[0], stage.operands, strict=True):
        if register is None:
            continue
        if not 0 <= register < len(registers):
            raise ValueError(
                f"{prefix} {parameter.name} must be a register from 0 to {len(registers) - 1}"
            )
        given = registers[register]
        if parameter.is_promoted:
            promoted[given] = given.name
        elif given is not dtypes.bool_:
            raise TypeError(f"{prefix} {parameter.name} must be bool, got {given.name}")
    if len(promoted) != 1:
        got = " and ".join(promoted.values())
        raise TypeError(f"{prefix} the operands must have one dtype, got {got}; add an astype")
    (computed,) = promoted
    if not can_be_stage(info, computed):
        raise TypeError(f"{prefix} {stage.op} cannot be a stage that computes in {computed.name}")
    result = _native.result_dtype(info.function, computed)
    allowed = _DTYPES if stage.op == "astype" else [result]
    if stage.dtype not in allowed:
        wanted = result.name if result and len(allowed) == 1 else "real or bool"
        raise TypeError(f"{prefix} the result must be {wanted}")


def _stage_by_stage(operands: list[Tensor], *, program: str, dtype: DType) -> Tensor:
    registers = list(operands)
    for stage in decode(program):
        info = OPS[stage.op]
        given = [None if register is None else registers[register] for register in stage.operands]
        attributes = (stage.dtype,) if stage.op == "astype" else stage.attributes
        names = (*info.operands, *info.attributes)
        registers.append(info.function(**dict(zip(names, (*given, *attributes), strict=True))))
    return in_broadcast_shape(registers[-1], operands, [x.operands for x in decode(program)])


def _map_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    """Only a last stage is inexact, so each has the operands that the reference's has."""
    dtype, bool_, int64 = make.dtype, dtypes.bool_, make.index_dtype

    def sample(operands: list[Tensor], *stages: Stage) -> Sample:
        return call(operands, encode(stages), dtype)

    x, row, one = make(shape), make(shape[-1:]), make.given(1)
    yield sample(
        [x, row, one],
        Stage("greater", bool_, (0, 1)),
        Stage("multiply", dtype, (0, 1)),
        Stage("where", dtype, (3, 4, 2)),
    )
    yield sample(
        [make.indices(shape, 5), make.mask((*shape[:-1], 1)), make.given(-2, int64), x],
        Stage("negative", int64, (0,)),
        Stage("clip", int64, (4, 2, None)),
        Stage("less", bool_, (2, 5)),
        Stage("logical_xor", bool_, (6, 1)),
        Stage("astype", dtype, (5,)),
        Stage("where", dtype, (7, 8, 3)),
    )
    yield sample([x, one], Stage("add", dtype, (1, 1)))
    if dtype.kind == "float":
        yield sample(
            [make.within(shape, -4, 4), make.given(2, int64)],
            Stage("astype", dtype, (1,)),
            Stage("divide", dtype, (0, 2)),
            Stage("gelu", dtype, (3,), (True,)),
        )


@op(
    rules.ORDERED._replace(check=check_program),
    "elementwise",
    _map_samples,
    decomposition=_stage_by_stage,
    fused=True,
    method=False,
    accuracy=accuracy.rounded_beside(lambda: 1),
)
def fused_map(
    operands: Annotated[Sequence[Tensor], OwnDType(*_DTYPES)], program: str, dtype: DTypeLike
) -> Tensor:
    """Return the last result of a program of elementwise ops, in the operands' broadcast shape.

    A program is up to 32 stages joined by `"; "`, such as
    `"astype float32 %1; multiply float32 %0 %2; gelu float32 %3 approximate=true"`. A stage gives,
    with single spaces between them, an op, the dtype of its result, a register or `none` for each
    of its operands, and each of its attributes. The registers are `operands` and then the stages'
    results. An attribute is `true`, `false`, `none` or a number as Python prints it.

    Nothing is promoted: only `astype` converts, to its stage's dtype. Each result is rounded to its
    dtype, as when the ops run one by one. `dtype` is the last stage's, and selects the kernel.
    """
