"""Saving and loading the part of a program that inference needs."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from oarlock._formats import model_files
from oarlock._formats.files import cannot
from oarlock._formats.model_files import PathPrefix
from oarlock._formats.nodes import OP_VERSION, Decoder, Encoder, require_version
from oarlock._graph.intrinsics import DATA, PARAMETER
from oarlock._graph.ir import Block, Node, Value
from oarlock._graph.pruning import in_inference, needed_nodes
from oarlock._native import Tensor
from oarlock._recording.builder import MOST_NODES
from oarlock._static.executor import Executor, checked_parameter, stored_value
from oarlock._static.loading import free_dropped_programs, put_in_scope
from oarlock._static.names import looks_made_up
from oarlock._static.program import Program, checked_variables, default_main_program

VERSION = 1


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
    nodes, names, fetches, used = inference_part(
        "save_inference_model", builder, feed_vars, fetch_vars
    )
    values = ((item.name, stored_value(item)) for item in used)
    made_up = [item.name for item in used if item._is_name_made_up]
    digest = write(path_prefix, nodes, names, fetches, values, {"made_up_names": made_up})
    for name in made_up:
        builder.inputs[name]._saved_as[digest] = name


def inference_part(
    caller: str, builder: Any, feed_vars: Any, fetch_vars: Any
) -> tuple[list[Node], list[str], list[Value], list[Any]]:
    """Return the nodes that inference needs, the feeds' names, the fetches and the parameters."""
    feeds = checked_variables(builder, caller, "feed_vars", feed_vars)
    fetched = checked_variables(builder, caller, "fetch_vars", fetch_vars)
    names, fetches = [item.name for item in feeds], [item._value for item in fetched]
    nodes = _nodes(caller, builder.body, set(names), fetches)
    used = [builder.inputs[node.arguments["name"]] for node in nodes if node.op is PARAMETER]
    return nodes, names, fetches, used


def write(
    path_prefix: PathPrefix,
    nodes: list[Node],
    feeds: list[str],
    fetches: list[Value],
    parameters: Iterable[tuple[str, Tensor]],
    other_fields: Mapping[str, Any],
) -> str:
    """Return the digest of the tensors."""
    path, encoder = model_files.json_path(path_prefix), Encoder()
    with _naming_the_file("save", path, ValueError):
        records = list(map(encoder.node, nodes))
    tensors = encoder.constants | {f"parameter/{name}": x for name, x in parameters}
    document = {
        "format": model_files.FORMAT,
        "version": VERSION,
        "op_versions": dict.fromkeys(sorted(encoder.op_names), OP_VERSION),
        "feeds": feeds,
        "fetches": [value.number for value in fetches],
        "tensors": {key: value.dtype.name for key, value in tensors.items()},
        "offsets": {key: value.lod() for key, value in tensors.items() if value.lod()},
        model_files.DIGEST: None,
        **other_fields,
        "nodes": records,
    }
    with _naming_the_file("save", path, ValueError):
        return model_files.write(path, document, tensors)


@contextmanager
def _naming_the_file(verb: str, path: Path, caught: type[Exception]) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except caught as error:
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
        raise cannot(verb, path, cause or type(error).__name__) from None


def _nodes(caller: str, body: Block, names: set[str], fetches: list[Value]) -> list[Node]:
    """Return the nodes that the fetches need, and those of the feeds even if they are unused."""
    inference = in_inference(body)
    needed = set(needed_nodes(inference, fetches))
    nodes = [
        node
        for node in inference.nodes
        if node in needed or (node.op is DATA and node.output.name in names)
    ]
    fed = {node.output.label for node in nodes if node.op is DATA}
    if fed != names:
        raise ValueError(
            f"{caller}: feed_vars must come from static.data and include all that the "
            f"fetches need, which are {sorted(fed)}; got {sorted(names)}"
        )
    return nodes


def load_inference_model(
    path_prefix: PathPrefix, executor: Executor | None = None
) -> tuple[Program, list[str], list[Any]]:
    """Return `(program, feed_names, fetch_targets)`, and put the parameters in the current Scope.

    A name that the user gave replaces any such entry there. One that oarlock made up is changed if
    it is in use. It runs no code from the files. If they are damaged, ValueError says how, and
    nothing changes.
    """
    free_dropped_programs()
    with reading(path_prefix) as saved:
        digest = saved.document[model_files.DIGEST]
        put_in_scope(saved.program, saved.parameters, _made_up_names(saved), digest)
    return saved.program, saved.document["feeds"], saved.fetches


def _made_up_names(saved: "Saved") -> set[str]:
    if "layer" in saved.document:  # Every layer has a `weight`.
        return set(saved.parameters)
    return set(saved.document.get("made_up_names", filter(looks_made_up, saved.parameters)))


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
    path = model_files.json_path(path_prefix)
    with _naming_the_file("load", path, Exception):
        document, size, tensors = model_files.read(path, _require_readable)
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


def _require_readable(document: dict[str, Any]) -> None:
    require_version("format", document["version"], VERSION)
    if len(document["nodes"]) > MOST_NODES:  # Replaying would find out only after a long time.
        raise ValueError(f"it has more ops than the limit, {MOST_NODES:,}")
