"""Ops that plugins declare. `Backend.op` documents the arguments."""

import functools
import inspect
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from oarlock._base.dtypes import ALL, DType, DTypeLike, as_dtype, float32
from oarlock._declare import catalog
from oarlock._declare.accuracy import rounded_beside, summed_beside
from oarlock._declare.catalog import FUNCTIONS, OPS, OpInfo
from oarlock._declare.dtype_rules import Cast, DTypeRule, Result
from oarlock._declare.gradients import Gradient
from oarlock._declare.parameters import ParameterKind, Signature, read_signature
from oarlock._declare.plugin_samples import Arguments, ExpectedValues, Samples, sampler_for
from oarlock._declare.samples import Shape
from oarlock._dispatch.python_kernels import check_signature
from oarlock._native import UNKNOWN, Tensor

ShapeRule: TypeAlias = Literal["elementwise"] | Callable[..., Sequence[int]]
ResultDType: TypeAlias = DTypeLike | Callable[[DType], DTypeLike]


class NewOp(NamedTuple):
    """What such an op has beside its entry in the catalog."""

    owner: str  # The backend that declared it.
    reference: Callable[..., None] | None  # A kernel for the host that takes `out`.
    expected: ExpectedValues


NEW_OPS: dict[str, NewOp] = {}
# As `NewOp.reference`, for the ops that stand for composed functions.
FUNCTION_REFERENCES: dict[str, Callable[..., None]] = {}


def declare(
    owner: str,
    function: Callable[..., Any],
    *,
    dtypes: Sequence[DType],
    shape: ShapeRule,
    result_dtype: ResultDType | None,
    gradient: Gradient | None,
    decomposition: Callable[..., Tensor] | None,
    samples: Samples | None,
    reference: Callable[..., Any] | None,
    expected: Iterable[tuple[Arguments, Any]],
    error_scale: float,
) -> OpInfo:
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise TypeError(f"an op must be declared by a `def`, got {function!r}")
    name = f"{owner}.{function.__name__}"
    declaration = _renamed(function, name)
    signature = _checked_signature(declaration)
    values = ExpectedValues(signature, expected)
    if reference is None and not values.cases:
        raise TypeError(f"{name} needs a reference or expected values, for `oarlock check`")
    if not isinstance(error_scale, int | float) or not 0 <= error_scale < math.inf:
        raise ValueError(f"{name}: error_scale must be finite and at least 0, got {error_scale!r}")
    is_elementwise = not callable(shape)
    catalog.op(
        _dtype_rule(name, dtypes, result_dtype),
        _shape_rule(signature, shape),
        sampler_for(signature, samples, values, is_elementwise),
        gradient=gradient,
        complex_gradient=None,
        decomposition=decomposition,
        accuracy=(rounded_beside if is_elementwise else summed_beside)(lambda: error_scale),
        method=False,
    )(declaration)
    info = OPS[name]
    NEW_OPS[name] = NewOp(owner, None if reference is None else in_double(reference), values)
    rule = shape if callable(shape) else None
    functions = {"shape rule": rule, "decomposition": decomposition, "reference": reference}
    try:
        for role, item in functions.items():
            if item is not None:
                check_signature(role, item, info)
    except BaseException:
        withdraw(name)
        raise
    return info


def withdraw(name: str) -> None:
    del OPS[name], FUNCTIONS[name], NEW_OPS[name]


def withdraw_all_of(owner: str) -> None:
    for name in [name for name, item in NEW_OPS.items() if item.owner == owner]:
        withdraw(name)


def _renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def declaration() -> None: ...

    declaration.__name__ = name
    signature = inspect.signature(function, eval_str=True)
    # An op takes any argument by keyword.
    parameters = [
        item.replace(kind=max(item.kind, item.POSITIONAL_OR_KEYWORD))
        for item in signature.parameters.values()
    ]
    vars(declaration)["__signature__"] = signature.replace(parameters=parameters)
    return declaration


def _checked_signature(declaration: Callable[..., Any]) -> Signature:
    name = declaration.__name__
    signature = read_signature(declaration, name, {})
    declared = inspect.signature(declaration).parameters.values()
    if not declared or any(
        item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD) for item in declared
    ):
        raise TypeError(f"{name} must have parameters, and neither *args nor **kwargs")
    if signature.results:
        raise TypeError(f"{name} must have one result")
    for item in signature.parameters:
        if item.kind is ParameterKind.OBJECT:
            raise TypeError(f"{name}: {item.name} must have a type that a kernel can take")
        if item.name in ("grad", "out"):
            raise TypeError(f"{name}: kernels and gradients reserve the name {item.name}")
        if item.name == "dtype" and item.kind is not ParameterKind.DTYPE:
            raise TypeError(f"{name}: dtype must be annotated as a DType")
    return signature


def _dtype_rule(name: str, dtypes: Sequence[DType], result: ResultDType | None) -> DTypeRule:
    accepts = tuple(dtype for dtype in ALL if dtype in dtypes)
    if not accepts:
        raise ValueError(f"{name} must take at least one dtype")
    has_float32 = float32 in accepts
    is_inexact = all(dtype.kind in ("float", "complex") for dtype in accepts)
    rule = DTypeRule(
        accepts,
        " or ".join(dtype.name for dtype in accepts),
        Cast.INTEGERS_TO_FLOAT if is_inexact and has_float32 else Cast.KEEP,
        default=float32 if has_float32 else accepts[0],
    )
    if result is None:
        return rule
    listed = {
        dtype: as_dtype(
            result(dtype) if callable(result) and not isinstance(result, type) else result, name
        )
        for dtype in accepts
    }
    return rule._replace(result=Result.LISTED, listed=listed)


def _shape_rule(signature: Signature, shape: ShapeRule) -> ShapeRule:
    name = signature.name
    if not callable(shape):
        if shape != "elementwise":
            raise ValueError(f"{name}: shape must be 'elementwise' or a function, got {shape!r}")
        if not any(item.is_operand for item in signature.parameters):
            raise ValueError(f"{name} has no operand, so its shape must be a function")
        return shape

    def checked(*shapes: Any, **attributes: Any) -> Shape:
        try:
            given = shape(*shapes, **attributes)
        except Exception as error:
            error.add_note(f"in the shape rule of {name}")
            raise
        try:
            lengths = tuple(map(operator.index, given))
        except TypeError:
            raise TypeError(f"{name}: its shape rule must return ints, got {given!r}") from None
        if _has_unknown([shapes, *attributes.values()]):
            # Whatever was computed from an unknown length is far from any real one.
            return tuple(item if 0 <= item < 2**48 else UNKNOWN for item in lengths)
        if any(abs(item) >= 2**63 for item in lengths):
            raise ValueError(f"{name}: shape {lengths} is too large")
        return lengths

    return checked


def _has_unknown(value: object) -> bool:
    return any(map(_has_unknown, value)) if isinstance(value, list | tuple) else value == UNKNOWN


def in_double(reference: Callable[..., Any]) -> Callable[..., None]:
    def kernel(*operands: Any, out: Any, **attributes: Any) -> None:
        import numpy as np

        def widened(x: Any) -> Any:
            if isinstance(x, list):
                return list(map(widened, x))
            if x is None or x.dtype.kind in "biu":
                return x
            return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64)

        with np.errstate(all="ignore"):
            result = np.asarray(reference(*map(widened, operands), **attributes))
            if result.shape != out.shape:
                raise ValueError(f"the reference must give shape {out.shape}, got {result.shape}")
            out[...] = result

    return kernel
