"""Saving and loading the part of a program that inference needs."""

import os
import re
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType, as_dtype, numpy_dtype
from oarlock._base.modes import eagerly
from oarlock._formats import stored_json
from oarlock._formats.checkpoints import loaded_tensor
from oarlock._formats.files import cannot, replacing, size_of_plain_file
from oarlock._formats.nodes import OP_VERSION, Decoder, Encoder, require_version
from oarlock._graph.intrinsics import DATA, PARAMETER
from oarlock._graph.ir import Block, Node, Value
from oarlock._graph.pruning import needed_nodes
from oarlock._native import Tensor
from oarlock._recording.builder import MOST_NODES
from oarlock._static.executor import Executor, checked_parameter, stored_value
from oarlock._static.program import Program, checked_variables, default_main_program
from oarlock._static.scope import global_scope

FORMAT = "oarlock.program"
VERSION = 1

PathPrefix = str | os.PathLike[str]


def _stored_as(dtype: DType) -> str:
    """safetensors' NumPy interface lacks these dtypes, so their bits go in as others."""
    return {"bfloat16": "uint16", "complex64": "float32", "complex128": "float64"}.get(
        dtype.name, dtype.name
    )


def _tensors_path(prefix: PathPrefix, digest: str) -> Path:
    return Path(f"{os.fspath(prefix)}.{digest[:16]}.safetensors")


def save_inference_model(
    path_prefix: PathPrefix,
    feed_vars: Any,
    fetch_vars: Any,
    executor: Executor | None = None,
    *,
    program: Program | None = None,
) -> None:
    """Write the ops that `fetch_vars` need to PREFIX.json, and their parameters beside it.

    Dropout and batch norm are saved as in evaluation. If this is interrupted, a model that was
    saved there before stays whole.
    """
    builder = (default_main_program() if program is None else program)._builder
    feeds = checked_variables(builder, "save_inference_model", "feed_vars", feed_vars)
    fetched = checked_variables(builder, "save_inference_model", "fetch_vars", fetch_vars)
    names, fetches = [item.name for item in feeds], [item._value for item in fetched]
    nodes = _nodes(builder.body, set(names), fetches)
    write(path_prefix, nodes, names, fetches, lambda name: stored_value(builder.inputs[name]))


def write(
    path_prefix: PathPrefix,
    nodes: list[Node],
    feeds: list[str],
    fetches: list[Value],
    parameter: Callable[[str], Tensor],
    other_fields: Mapping[str, Any] = {},
) -> None:
    import hashlib

    from safetensors.numpy import save

    path, encoder = Path(f"{os.fspath(path_prefix)}.json"), Encoder()
    with _naming_the_file("save", path, ValueError):
        records = list(map(encoder.node, nodes))
    names = [node.arguments["name"] for node in nodes if node.op is PARAMETER]
    tensors = encoder.constants | {f"parameter/{name}": parameter(name) for name in names}
    content = save({key: _to_storage(value) for key, value in tensors.items()})
    digest = hashlib.sha256(content).hexdigest()
    document = {
        "format": FORMAT,
        "version": VERSION,
        "op_versions": dict.fromkeys(sorted(encoder.op_names), OP_VERSION),
        "feeds": feeds,
        "fetches": [value.number for value in fetches],
        "tensors": {key: value.dtype.name for key, value in tensors.items()},
        "offsets": {key: value.lod() for key, value in tensors.items() if value.lod()},
        "tensors_sha256": digest,
        **other_fields,
        "nodes": records,
    }
    with _naming_the_file("save", path, ValueError):
        text = stored_json.to_text(document).replace('{"op":', '\n{"op":') + "\n"
        stored_json.require_size(len(text), stored_json.MOST_PROGRAM_BYTES)

    # The tensors' name holds their digest, so replacing the JSON switches both files at once.
    current = _tensors_path(path_prefix, digest)
    _replace(current, content)
    _replace(path, text.encode())
    for other in path.parent.iterdir():
        if other != current and re.fullmatch(
            re.escape(path.stem) + r"\.[0-9a-f]{16}\.safetensors", other.name
        ):
            other.unlink(missing_ok=True)


@contextmanager
def _naming_the_file(verb: str, path: Path, caught: type[Exception]) -> Iterator[None]:
    try:
        yield
    except caught as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise cannot(verb, path, cause or type(error).__name__) from None


def _in_inference(block: Block) -> Block:
    nodes = []
    for node in block.nodes:
        if node.blocks:
            inner = {name: _in_inference(item) for name, item in node.blocks.items()}
            nodes.append(Node(node.op, node.arguments, node.outputs, node.location, inner))
        else:
            nodes += [node] if node.in_inference is None else node.in_inference
    return Block(nodes, block.inputs, block.results)


def _nodes(body: Block, names: set[str], fetches: list[Value]) -> list[Node]:
    """Return the nodes that the fetches need, and those of the feeds even if they are unused."""
    inference = _in_inference(body)
    needed = set(needed_nodes(inference, fetches))
    nodes = [
        node
        for node in inference.nodes
        if node in needed or (node.op is DATA and node.output.name in names)
    ]
    fed = {node.output.label for node in nodes if node.op is DATA}
    if fed != names:
        raise ValueError(
            "save_inference_model: feed_vars must come from static.data and include all that the "
            f"fetches need, which are {sorted(fed)}; got {sorted(names)}"
        )
    return nodes


def _to_storage(tensor: Tensor) -> Any:
    array = tensor.numpy()
    return (array[..., None] if tensor.dtype.kind == "complex" else array).view(
        _stored_as(tensor.dtype)
    )


def _from_storage(array: Any, dtype: DType) -> Tensor:
    if array.dtype.name != _stored_as(dtype):
        raise ValueError(f"a tensor of {dtype.name} is stored as {array.dtype.name}")
    array = array.view(numpy_dtype(dtype))
    return loaded_tensor(array.squeeze(-1) if dtype.kind == "complex" else array)


def _replace(path: Path, content: bytes) -> None:
    with replacing(path) as draft:
        draft.write_bytes(content)


def load_inference_model(
    path_prefix: PathPrefix, executor: Executor | None = None
) -> tuple[Program, list[str], list[Any]]:
    """Return `(program, feed_names, fetch_targets)`, and put the parameters in the current Scope.

    It runs no code from the files. If they are damaged, ValueError says how, and nothing changes.
    """
    with reading(path_prefix) as saved:
        for name in saved.parameters:
            global_scope()._require_room_for_tensor(name)
    for name, value in saved.parameters.items():
        global_scope().var(name).get_tensor()._value = value
    return saved.program, saved.document["feeds"], saved.fetches


class Saved(NamedTuple):
    """A model that has been read and checked."""

    document: dict[str, Any]
    size: int  # Of the JSON, in bytes.
    tensors: dict[str, Tensor]
    program: Program
    fetches: list[Any]
    parameters: dict[str, Tensor]


@contextmanager
def reading(path_prefix: PathPrefix) -> Iterator[Saved]:
    """Whatever a malformed file makes a call raise, here or in the block, becomes a ValueError."""
    path = Path(f"{os.fspath(path_prefix)}.json")
    with _naming_the_file("load", path, Exception):
        size = size_of_plain_file(path)
        stored_json.require_size(size, stored_json.MOST_PROGRAM_BYTES)
        document = _read_document(path)
        with eagerly():
            tensors = _read_tensors(path_prefix, document)
        decoder, program = Decoder(tensors, document["op_versions"], size), Program()
        builder = program._builder
        with builder.recording():
            for record in document["nodes"]:
                decoder.replay(record)
        fetches = [decoder.values[number] for number in document["fetches"]]
        checked_variables(builder, "load_inference_model", "fetches", fetches)
        feeds = document["feeds"]
        declared = set(builder.inputs) - {item.name for item in builder.parameters}
        if not isinstance(feeds, list) or set(feeds) != declared:
            raise ValueError(f"its feeds {feeds} are not those that its ops declare")
        parameters = {
            item.name: checked_parameter(item, tensors[f"parameter/{item.name}"])
            for item in builder.parameters
        }
        yield Saved(document, size, tensors, program, fetches, parameters)


def _read_document(path: Path) -> dict[str, Any]:
    import json

    content = path.read_bytes()
    document = stored_json.from_text(content.decode(json.detect_encoding(content)))
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError("it is not a saved oarlock program")
    require_version("format", document["version"], VERSION)
    if len(document["nodes"]) > MOST_NODES:  # Replaying would find out only after a long time.
        raise ValueError(f"it has more ops than the limit, {MOST_NODES:,}")
    return document


def _read_tensors(prefix: PathPrefix, document: dict[str, Any]) -> dict[str, Tensor]:
    import hashlib

    from safetensors.numpy import load

    digest = document["tensors_sha256"]
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError("its tensors_sha256 is not a digest")
    path = _tensors_path(prefix, digest)
    size_of_plain_file(path)
    content = path.read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise ValueError(f"{path} is cut short or damaged: its checksum differs")
    arrays = load(content)
    tensors = {
        key: _from_storage(arrays[key], as_dtype(name)) for key, name in document["tensors"].items()
    }
    for key, offsets in document["offsets"].items():
        tensors[key].set_lod(offsets)
    return tensors
