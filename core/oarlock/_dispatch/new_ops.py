"""Ops that plugins declare. `Backend.op` documents the arguments."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

from oarlock import _dtypes
from oarlock._declare import catalog
from oarlock._declare.catalog import FUNCTIONS, OPS, OpInfo, PythonRule
from oarlock._declare.dtype_rules import Cast, DTypeRule, Result
from oarlock._declare.gradients import Gradient
from oarlock._declare.parameters import Kind, Signature, read_signature
from oarlock._declare.samples import Inputs, Sample, Sampler, Shape
from oarlock._dispatch.python_kernels import check_signature
from oarlock._dtypes import DType, DTypeLike, as_dtype
from oarlock._native import UNKNOWN, Tensor

Arguments: TypeAlias = Mapping[str, Any]
ShapeRule: TypeAlias = Literal["elementwise"] | PythonRule
ResultDType: TypeAlias = DTypeLike | Callable[[DType], DTypeLike]
Samples: TypeAlias = Callable[[Callable[..., Tensor], Shape], Iterable[Arguments]]


class NewOp(NamedTuple):
    """What such an op has beside its entry in the catalog."""

    owner: str  # The backend that declared it.
    reference: Callable[..., None] | None  # A kernel for the host that takes `out`.
    expected: tuple[tuple[Arguments, Any], ...]


NEW_OPS: dict[str, NewOp] = {}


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
) -> OpInfo:
    if not inspect.isfunction(function) or not function.__name__.isidentifier():
        raise TypeError(f"an op must be declared by a `def`, got {function!r}")
    name = f"{owner}.{function.__name__}"
    declaration = _renamed(function, name)
    signature = _checked_signature(declaration)
    cases = tuple(expected)
    for case in cases:
        if not isinstance(case, tuple | list) or len(case) != 2:
            raise TypeError(f"{name}: expected must hold pairs of arguments and a result")
        _checked_arguments(signature, case[0])
    if reference is None and not cases:
        raise TypeError(f"{name} needs a reference or expected values, for `oarlock check`")
    catalog.op(
        _dtype_rule(name, dtypes, result_dtype),
        _shape_rule(signature, shape),
        _sampler(signature, samples, cases),
        gradient=gradient,
        decomposition=decomposition,
        method=False,
    )(declaration)
    info = OPS[name]
    NEW_OPS[name] = NewOp(owner, None if reference is None else _in_double(reference), cases)
    others = {"decomposition": decomposition, "reference": reference}
    try:
        for role, item in (others | {"shape rule": shape if callable(shape) else None}).items():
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


def as_sample(signature: Signature, arguments: Arguments) -> Sample:
    """Pass the leading operands by position, as the core's samples do."""
    rest = dict(_checked_arguments(signature, arguments))
    positional = []
    for item in signature.parameters[: signature.positional_count]:
        if not item.is_operand or item.name not in rest:
            break
        positional.append(rest.pop(item.name))
    return Sample(tuple(positional), rest)


def written_sample(signature: Signature, arguments: Arguments, make: Inputs) -> Sample:
    """Return the call of an entry in `expected`, whose operands are lists or arrays."""

    def operand(kind: Kind, value: Any) -> Any:
        if kind is Kind.TENSOR_LIST:
            return [make.given(item) for item in value]
        is_scalar = kind is not Kind.TENSOR and isinstance(value, int | float | complex)
        if value is None or is_scalar or kind > Kind.INDICES:
            return value
        return make.given(value, _dtypes.int64 if kind is Kind.INDICES else None)

    kinds = {item.name: item.kind for item in signature.parameters}
    return as_sample(signature, {key: operand(kinds[key], arguments[key]) for key in arguments})


def _renamed(function: Callable[..., Any], name: str) -> Callable[..., Any]:
    @functools.wraps(function)
    def declaration() -> None: ...

    declaration.__name__ = name
    vars(declaration)["__signature__"] = inspect.signature(function, eval_str=True)
    return declaration


def _checked_signature(declaration: Callable[..., Any]) -> Signature:
    name = declaration.__name__
    signature = read_signature(declaration, name, {})
    declared = inspect.signature(declaration).parameters.values()
    if not declared or any(
        item.kind in (item.VAR_POSITIONAL, item.VAR_KEYWORD) for item in declared
    ):
        raise TypeError(f"{name} must have parameters, and neither *args nor **kwargs")
    for item in signature.parameters:
        if item.kind is Kind.OBJECT:
            raise TypeError(f"{name}: {item.name} must have a type that a kernel can take")
        if item.name in ("grad", "out"):
            raise TypeError(f"{name}: kernels and gradients reserve the name {item.name}")
        if item.name == "dtype" and item.kind is not Kind.DTYPE:
            raise TypeError(f"{name}: dtype must be annotated as a DType")
    return signature


def _checked_arguments(signature: Signature, arguments: Arguments) -> Arguments:
    known = [item.name for item in signature.parameters]
    required = {item.name for item in signature.parameters if item.required}
    if not isinstance(arguments, Mapping) or not required <= set(arguments) <= set(known):
        raise TypeError(
            f"{signature.name}: a sample must be a dict of arguments for ({', '.join(known)}), "
            f"got {list(arguments) if isinstance(arguments, Mapping) else type(arguments).__name__}"
        )
    return arguments


def _dtype_rule(name: str, dtypes: Sequence[DType], result: ResultDType | None) -> DTypeRule:
    accepts = tuple(dtype for dtype in _dtypes.ALL if dtype in dtypes)
    if not accepts:
        raise ValueError(f"{name} must take at least one dtype")
    has_float32 = _dtypes.float32 in accepts
    is_inexact = all(dtype.kind in ("float", "complex") for dtype in accepts)
    rule = DTypeRule(
        accepts,
        " or ".join(dtype.name for dtype in accepts),
        Cast.INTEGERS_TO_FLOAT if is_inexact and has_float32 else Cast.KEEP,
        default=_dtypes.float32 if has_float32 else accepts[0],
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


def _sampler(
    signature: Signature, samples: Samples | None, expected: Sequence[tuple[Arguments, Any]]
) -> Sampler:
    required = [item for item in signature.parameters if item.required]
    if samples is not None:
        if not callable(samples):
            raise TypeError(f"{signature.name}: samples must be a function, got {samples!r}")
        return lambda make, shape: (as_sample(signature, item) for item in samples(make, shape))
    if expected:
        return lambda make, shape: (written_sample(signature, item, make) for item, _ in expected)
    if any(item.kind > Kind.TENSOR_OR_SCALAR for item in required):
        raise TypeError(f"{signature.name} needs samples, since it requires more than tensors")

    def of_one_shape(make: Inputs, shape: Shape) -> Iterator[Sample]:
        yield as_sample(signature, {item.name: make(shape) for item in required})

    return of_one_shape


def _in_double(reference: Callable[..., Any]) -> Callable[..., None]:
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
