"""The ops that stand for composed functions, where a backend runs those whole.

Graphs record such a function's parts and mark the last, so a saved model needs no such op.
"""

import inspect
from collections.abc import Callable, Mapping
from functools import cache, partial
from typing import Annotated, Any

from oarlock import _native
from oarlock._base.dtypes import DType, float32, int64
from oarlock._base.places import HOST, placed_on
from oarlock._declare import accuracy, catalog, dtype_rules
from oarlock._declare.catalog import FUNCTION_OPS, FUNCTIONS, OpInfo
from oarlock._declare.parameters import Indices, OwnDType
from oarlock._dispatch import new_ops
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph import lengths
from oarlock._graph.ir import Value
from oarlock._interchange.arrays import asarray
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.random import next_draw
from oarlock._ops.nn.activations import dropped
from oarlock._ops.nn.whole_functions import CLASSIFYING, DRAWN, WHOLE_FUNCTIONS
from oarlock._recording.following import follow


def function_op(name: str) -> OpInfo | None:
    """Return the op for a composed function, if it has one. The first call declares it."""
    if name not in WHOLE_FUNCTIONS:
        return None
    return FUNCTION_OPS.get(name) or _declared(name)


def _declared(name: str) -> OpInfo:
    function = FUNCTIONS[name]
    body = inspect.unwrap(function)

    def declaration() -> None: ...

    declaration.__name__, declaration.__doc__ = name, body.__doc__
    vars(declaration)["__signature__"] = _signature(name, inspect.signature(body))
    parts = dropped if name == "dropout" else partial(_by_keyword, name, body)
    catalog.op(
        dtype_rules.FLOAT._replace(check=_check_label if name in CLASSIFYING else None),
        partial(_result_shape, name, body),
        WHOLE_FUNCTIONS[name],
        complex_gradient=None,
        decomposition=parts,
        accuracy=accuracy.summed_beside(lambda: 1),
        raises=CLASSIFYING.get(name),
        fused=True,
        is_for_function=True,
    )(declaration)
    new_ops.FUNCTION_REFERENCES[name] = new_ops.in_double(partial(_on_arrays, parts))
    _native.replace_body(function, partial(_run, FUNCTION_OPS[name], body, _names_of(body)))
    return FUNCTION_OPS[name]


def _signature(name: str, given: inspect.Signature) -> inspect.Signature:
    """Return the function's, in the types that a kernel can take."""
    parameters = []
    for item in given.parameters.values():
        annotation: Any = str if item.annotation is object else item.annotation
        if item.name == "label" and name in CLASSIFYING:
            annotation = Annotated[Tensor, OwnDType()]
        if item.name != "training":
            parameters.append(item.replace(annotation=annotation))
    if name == "dropout":
        parameters[1:1] = (parameters[0].replace(name=x, annotation=Indices) for x in DRAWN)
    return given.replace(parameters=parameters)


@cache
def _names_of(body: Callable[..., Any]) -> tuple[str, ...]:
    return tuple(inspect.signature(body).parameters)


def _by_keyword(name: str, body: Callable[..., Any], *operands: Any, **attributes: Any) -> Any:
    given = dict(zip(FUNCTION_OPS[name].operands, operands, strict=True))
    return body(**{key: item for key, item in given.items() if key not in DRAWN}, **attributes)


def _on_arrays(parts: Callable[..., Any], *operands: Any, **attributes: Any) -> Any:
    tensors = [None if item is None else asarray(item, device=HOST) for item in operands]
    with placed_on(HOST):
        return parts(*tensors, **attributes).numpy()


def _check_label(x: DType, label: DType, *_: object, soft_label: bool = False, **__: Any) -> None:
    if not (label is x if soft_label else label.kind in ("int", "uint")):
        wanted = x.name if soft_label else "integers"
        raise TypeError(f"label must hold {wanted}, got {label.name}")


def _result_shape(name: str, body: Callable[..., Any], *shapes: Any, **attributes: Any) -> Any:
    """Follow the function, which raises for bad arguments as it always does."""
    codes: dict[Any, int] = {}

    def length(code: int) -> lengths.Dim:
        symbol = code if code >= 0 else lengths.symbol(None if code == UNKNOWN else str(code))
        codes[symbol] = code
        return symbol

    def operand(role: str, shape: Any) -> Value | None:
        is_class = role == "label" and name in CLASSIFYING and not attributes.get("soft_label")
        dtype = int64 if is_class else float32
        return None if shape is None else Value(tuple(map(length, shape)), dtype, HOST)

    operands = list(map(operand, FUNCTION_OPS[name].operands, shapes))
    _, (result,) = follow(partial(_by_keyword, name, body), operands, attributes, HOST)
    return tuple(n if isinstance(n, int) else codes.get(n, UNKNOWN) for n in result.shape or ())


def op_arguments(op: OpInfo, given: Mapping[str, Any]) -> dict[str, Any] | None:
    """Return a call of the function as one of its op. None if its floats differ in dtype."""
    promoted = (given[name] for name in op._gradient.promoted)
    if len({item.dtype for item in promoted if item is not None}) != 1:
        return None
    return {name: given[name] for name in op._gradient.kinds}


def _run(op: OpInfo, body: Any, names: tuple[str, ...], *args: Any, **kwargs: Any) -> Any:
    """Run in the function's place. Any call that the op would refuse is left to the function."""
    x = args[0]
    if not chosen_backend_has(op.name, x.dtype, x.place):
        return body(*args, **kwargs)
    given = dict(zip(names, args, strict=False)) | kwargs | dict.fromkeys(DRAWN, 0)
    draws = op.name == "dropout"
    arguments = op_arguments(op, given)
    if arguments is None or (draws and not (given["training"] and given["p"])):
        return body(*args, **kwargs)
    try:
        _native.infer(op.function, tuple(arguments.values()))  # type: ignore[arg-type]
    except (TypeError, ValueError):
        return body(*args, **kwargs)
    return op.function(**arguments | dict(zip(DRAWN, next_draw() if draws else (), strict=False)))
