"""Letting a function of oarlock's take the arguments that Paddle code gives it."""

import inspect
from collections.abc import Callable, Mapping
from functools import wraps
from types import ModuleType
from typing import Any

import oarlock as ol

Function = Callable[..., Any]

# Paddle takes PyTorch's keywords too. Each applies where a function lacks it and has the other.
_SYNONYMS = {
    "axis": "dim",
    "dim": "axis",
    "dims": "axis",
    "end_dim": "stop_axis",
    "eps": "epsilon",
    "keep_dim": "keepdim",
    "keepdims": "keepdim",
    "size": "shape",
    "split_size_or_sections": "num_or_sections",
    "start_dim": "start_axis",
}
_NUMPYS_DTYPES = {
    float: ol.float64,
    complex: ol.complex128,
    "double": ol.float64,
    "float": ol.float64,
    "int": ol.int64,
    "long": ol.int64,
}
_OPERANDS = ("x", "input", "tensors", "arr"), ("y", "other", "mat2")


def not_provided(what: str) -> NotImplementedError:
    return NotImplementedError(f"{what} is not provided by oarlock")


def keywords_of(function: Function) -> set[str]:
    declared = inspect.unwrap(function, stop=lambda item: hasattr(item, "_signature"))
    if (native := getattr(declared, "_signature", None)) is not None:
        return {label for item in native.parameters for label in item.labels}
    return set(inspect.signature(function).parameters)


def with_common_keywords(function: Function) -> Function:
    """Add the keywords that nearly all of Paddle's functions take, where this one lacks them."""
    own = keywords_of(function)
    renamed = {old: new for old, new in _SYNONYMS.items() if old not in own and new in own}
    if "dtype" in own:
        function = _with_numpys_dtypes(function)

    def call(*args: Any, **given: Any) -> Any:
        if given.keys() <= own:
            return function(*args, **given)
        other = {name: given.pop(name) for name in given.keys() - own}
        other.pop("name", None)
        for old in (other.keys() & renamed.keys()) - {k for k, v in renamed.items() if v in given}:
            given[renamed[old]] = other.pop(old)
        for position, names in enumerate(_OPERANDS):
            if len(args) == position and (name := next(filter(other.__contains__, names), None)):
                args = (*args, other.pop(name))
        out, device = other.pop("out", None), other.pop("device", None)
        needs_gradient = other.pop("requires_grad", False)
        if not other.get("pin_memory"):
            other.pop("pin_memory", None)
        result = function(*args, **given, **other)  # It refuses whatever is left.
        if device is not None:
            result = result.to(device)
        if needs_gradient:
            result.stop_gradient = False
        return result if out is None else _into(out, result)

    return wraps(function, updated=())(call)


def _with_numpys_dtypes(function: Function) -> Function:
    def meant(dtype: object) -> object:
        return _NUMPYS_DTYPES.get(dtype, dtype) if isinstance(dtype, str | type) else dtype

    at = list(inspect.signature(function).parameters).index("dtype")

    @wraps(function, updated=())
    def call(*args: Any, **given: Any) -> Any:
        if len(args) > at:
            args = (*args[:at], meant(args[at]), *args[at + 1 :])
        elif "dtype" in given:
            given["dtype"] = meant(given["dtype"])
        return function(*args, **given)

    return call


def _into(out: Any, result: Any) -> Any:
    if isinstance(result, tuple):
        return tuple(ol.assign(*pair) for pair in zip(result, out, strict=True))
    return ol.assign(result, out)


def widened(
    function: Function,
    shared: int,
    rest: str = "",
    *,
    only: Mapping[str, object] = {},
    hints: str = "",
    defaults: Mapping[str, object] = {},
) -> Function:
    """Return a function with Paddle's order of arguments.

    shared: how many positions mean the same to both.
    rest: Paddle's names for the positions after those.
    only: arguments that `function` lacks, each with the one value that it behaves as.
    hints: arguments that tune Paddle's engine, and change no result.
    defaults: Paddle's, where they differ.
    """
    names, unused = rest.split(), hints.split()
    caller = function.__qualname__.removesuffix(".__init__")

    @wraps(function, updated=())
    def call(*args: Any, **given: Any) -> Any:
        by_position = dict(zip(names, args[shared:], strict=False))
        if len(by_position) < len(args) - shared:
            raise TypeError(f"{caller}: got too many positional arguments")
        for name in by_position.keys() & given.keys():
            raise TypeError(f"{caller}: got two values for {name}")
        given = {**defaults, **by_position, **given}
        for name, usual in only.items():
            if (value := given.pop(name, usual)) is not usual and (usual is None or value != usual):
                raise not_provided(f"{caller} with {name}={value!r}")
        for name in unused:
            given.pop(name, None)
        return function(*args[:shared], **given)

    return call


def publish(namespace: dict[str, Any], values: Mapping[str, Any]) -> None:
    for name, value in values.items():
        if inspect.isroutine(value):
            value = with_common_keywords(value)
            value.__module__, value.__qualname__ = namespace["__name__"], name  # For pickle.
        namespace[name] = value
    namespace["__all__"] = sorted({*namespace["__all__"], *values})


def export(namespace: dict[str, Any], *sources: ModuleType) -> None:
    """Fill a module with the public names of others. Later ones win, and its own names most."""
    found = {name: getattr(source, name) for source in sources for name in source.__all__}
    publish(namespace, found | {name: namespace[name] for name in namespace["__all__"]})


def module_of(**names: Any) -> ModuleType:
    """Return a module too small for a file. `_paths` gives it its place."""
    module = ModuleType("part")
    vars(module).update(names, __all__=list(names))
    return module
