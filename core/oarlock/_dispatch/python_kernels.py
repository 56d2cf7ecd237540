"""Checking the Python functions that a plugin offers as kernels, and what those may call."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from oarlock import _native
from oarlock._base.dtypes import DType
from oarlock._declare.catalog import OpInfo
from oarlock._native import Kernel, Tensor

_Form = TypeVar("_Form")
_STRIDED, _IN_PLACE, _HOST_SCALARS = 1, 2, 4  # As in oarlock.h.


class TensorSpec(NamedTuple):
    """What a predicate sees of an operand. Strides count elements."""

    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: DType


def kept(operand: object, tag: str, make: Callable[[], _Form]) -> _Form | None:
    """Within a kernel, return what `make()` works out from that operand alone, such as its packing.

    It is made once for each `tag`, and again after a write to the operand. It may be any object,
    such as a tensor on the device. None unless the operand is a constant or a weight of a plan.
    """
    if not isinstance(tag, str) or "\0" in tag:
        raise TypeError(f"kept: tag must be a string with no null character, got {tag!r}")
    return _native.kept(operand, tag, make)


def kernel_flags(strided: bool, in_place: bool, host_scalars: bool) -> int:
    given = {_STRIDED: strided, _IN_PLACE: in_place, _HOST_SCALARS: host_scalars}
    return sum(flag for flag, is_set in given.items() if is_set)


def python_kernel(
    backend: str,
    runs_on_host: bool,
    info: OpInfo,
    function: Callable[..., Any],
    flags: int,
    decline: Callable[..., str | None] | None,
    backs_a_device: bool,
) -> Kernel:
    """`backs_a_device` is for a device's default backend, which makes the runtime's own copies."""
    takes_out = check_signature("kernel", function, info, may_take_out=True)
    if info.name == "clone" and backs_a_device and not (flags & _STRIDED and takes_out):
        raise TypeError(
            "a device's clone also writes to views, so it must be strided and take (x, *, out)"
        )
    if flags & _IN_PLACE and not takes_out:
        raise TypeError(f"a kernel for {info.name} that works in place must take the keyword out")
    if decline is not None:
        check_signature("predicate", decline, info)
    predicate = None if decline is None else _on_specs(decline)
    return Kernel(backend, runs_on_host, function, predicate, flags, takes_out)


def check_signature(
    role: str, function: Callable[..., Any], info: OpInfo, may_take_out: bool = False
) -> bool:
    """Require a function that takes the operands by position and the attributes by keyword.

    Return whether it requires the keyword `out` as well.
    """
    if not callable(function):
        raise TypeError(f"a {role} for {info.name} must be callable, got {function!r}")
    signature = _signature(function)
    takes_out = may_take_out and _takes_out(signature)
    keywords = [*info.attributes, *["out"] * takes_out]
    try:
        if signature is not None:
            signature.bind(*info.operands, **dict.fromkeys(keywords))
    except TypeError:
        wanted = ", ".join([*info.operands, *(["*"] if keywords else []), *keywords])
        raise TypeError(
            f"a {role} for {info.name} must take ({wanted}), "
            f"but {source_of(function)} takes {signature}"
        ) from None
    return takes_out


def source_of(function: Callable[..., Any]) -> str:
    code = getattr(function, "__code__", None)
    if code is None:
        return repr(function)
    return f"{function.__name__} ({code.co_filename}:{code.co_firstlineno})"


def _signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        return inspect.signature(function)
    except (TypeError, ValueError):  # Some compiled functions do not say what they take.
        return None


def _takes_out(signature: inspect.Signature | None) -> bool:
    out = None if signature is None else signature.parameters.get("out")
    return out is not None and out.kind is out.KEYWORD_ONLY and out.default is out.empty


def _on_specs(decline: Callable[..., str | None]) -> Callable[..., str | None]:
    def spec(operand: Any) -> Any:
        if isinstance(operand, Tensor):
            return TensorSpec(operand.shape, operand.strides, operand.dtype)
        return None if operand is None else list(map(spec, operand))

    def predicate(*operands: Any, **attributes: Any) -> str | None:
        reason = decline(*map(spec, operands), **attributes)
        if reason is not None and not isinstance(reason, str):
            raise TypeError(f"{source_of(decline)} must return a reason or None, got {reason!r}")
        return reason

    return predicate
