"""`export`, for layers, functions and programs."""

import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from oarlock._base.modes import eagerly
from oarlock._base.nested import parts_of
from oarlock._formats.nesting import Slot
from oarlock._formats.programs import inference_part
from oarlock._graph.intrinsics import DATA, PARAMETER
from oarlock._graph.ir import Block, Node, Value
from oarlock._native import Tensor
from oarlock._saved_layers import traced
from oarlock._static.executor import stored_value
from oarlock._static.program import Program
from oarlock.onnx._export import files
from oarlock.onnx._export.models import outline

_CALLER = "onnx.export"


def export(
    layer: Callable[..., Any] | Program,
    path: str | os.PathLike[str],
    input_spec: Sequence[Any] | None = None,
    *,
    feed_vars: Any = None,
    fetch_vars: Any = None,
    output_names: Sequence[str] | None = None,
) -> None:
    """Write a Layer, a function or a static Program to `path` as an ONNX model, as in evaluation.

    A Layer or a function takes `input_spec`, as for `jit.save`. A Program takes `feed_vars` and
    `fetch_vars`, as for `static.save_inference_model`. If some ops have no form in ONNX,
    NotImplementedError names them all, and nothing is written.

    >>> ol.onnx.export(nn.Linear(4, 2), "model.onnx", [ol.static.InputSpec(["batch", 4])])
    >>> ol.onnx.InferenceSession("model.onnx").get_outputs()[0].shape
    ['batch', 2]
    """
    target = Path(path)
    if isinstance(layer, Program):
        if input_spec is not None or feed_vars is None or fetch_vars is None:
            raise TypeError(
                f"{_CALLER}: a Program takes feed_vars and fetch_vars, and no input_spec"
            )
        nodes, feeds, fetches, used = inference_part(_CALLER, layer._builder, feed_vars, fetch_vars)
        with eagerly():
            weights = {item.name: stored_value(item) for item in used}
        wanted = [value.name for value in fetches]
    else:
        if feed_vars is not None or fetch_vars is not None:
            raise TypeError(f"{_CALLER}: only a Program takes feed_vars and fetch_vars")
        with eagerly():
            nodes, feeds, fetches, weights, returned, _ = traced(_CALLER, layer, input_spec)
        wanted = list(_field_names(returned, None))
    if not fetches:
        raise ValueError(f"{_CALLER}: a model must give at least one tensor")
    if output_names is None:
        output_names = _distinct(wanted, {*feeds, *weights})
    _require_names(output_names, len(fetches))
    declared = _declared(nodes, DATA)
    inputs = {declared[name]: name for name in feeds}
    named: dict[Value, tuple[str, Tensor]] = {
        value: (name, weights[name]) for name, value in _declared(nodes, PARAMETER).items()
    }
    files.write(outline(Block(nodes, results=fetches), inputs, output_names, named), target)


def _declared(nodes: list[Node], op: object) -> dict[str, Value]:
    return {node.arguments["name"]: node.output for node in nodes if node.op is op}


def _field_names(returned: Any, name: str | None) -> Iterator[str | None]:
    """Yield, for each tensor of a result, the key or the field that holds it, if any."""
    if isinstance(returned, Slot):
        yield name
        return
    parts = parts_of(returned) or {}
    for key, part in zip(getattr(returned, "_fields", parts), parts.values(), strict=True):
        yield from _field_names(part, key if isinstance(key, str) else None)


def _distinct(wanted: list[str | None], taken: set[str]) -> list[str]:
    names = []
    for position, name in enumerate(wanted):
        name = name or ("output" if len(wanted) == 1 else f"output_{position}")
        while name in taken:
            name += f"_{position}"
        taken.add(name)
        names.append(name)
    return names


def _require_names(names: Any, count: int) -> None:
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise TypeError(f"{_CALLER}: output_names must be a list of strings, got {names!r}")
    if len(names) != count:
        raise ValueError(f"{_CALLER}: output_names must name {count} outputs, got {names}")
