"""From a path, bytes or a ModelProto to a checked graph."""

import io
import os
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, TypeAlias

from google.protobuf.message import DecodeError
from onnx import ModelProto

from oarlock._base.collector import collector_paused
from oarlock._base.messages import plain
from oarlock._dispatch.discovery import all_backends
from oarlock._formats.other_kinds import ONNX, START_BYTES, kind_of, kind_of_bytes
from oarlock.onnx._import.limits import Allowance
from oarlock.onnx._import.narrow_types import name_narrow_types
from oarlock.onnx._import.parsing import Parser, opsets_of
from oarlock.onnx._import.skimming import Cut, skimmed
from oarlock.onnx._import.structure import Graph
from oarlock.onnx._import.tensors import TensorReader
from oarlock.onnx._values import REFUSALS

Source: TypeAlias = str | os.PathLike[str] | bytes | bytearray | memoryview | ModelProto
_MOST_BYTES = 2**31 - 1  # Of a protobuf message.


class UnsupportedModelError(ValueError, NotImplementedError):
    """The model may be valid, but needs what is not implemented."""


@dataclass(frozen=True)
class Metadata:
    """What a model says of itself, under ONNX Runtime's names."""

    producer_name: str
    graph_name: str
    domain: str
    description: str
    graph_description: str
    version: int
    custom_metadata_map: dict[str, str]


@dataclass(frozen=True, eq=False)
class Model:
    label: str  # For messages.
    graph: Graph
    metadata: Metadata

    def __deepcopy__(self, memo: object) -> "Model":
        return self


@collector_paused()
def read(source: Source) -> Model:
    if not isinstance(source, str | os.PathLike | bytes | bytearray | memoryview | ModelProto):
        raise TypeError(
            f"a model must be a path, bytes or a ModelProto, got {type(source).__name__}"
        )
    path = Path(source) if isinstance(source, str | os.PathLike) else None
    label = "the model" if path is None else str(path)
    all_backends()  # Plugins register their operators as they load.
    allowance = Allowance()
    try:
        with ExitStack() as stack:
            if isinstance(source, ModelProto):
                allowance.earn(_size_of(source))
                proto, cuts = _whole(source, None), dict[bytes, Cut]()
            else:
                file = stack.enter_context(_opened(source))
                proto, cuts = _proto(file, path.name if path else "", allowance)
            parser = Parser(TensorReader(path, allowance, cuts), allowance, proto.functions)
            graph = parser.main_graph(proto.graph, opsets_of(proto))
        if untyped := [name for name, declared in graph.inputs.items() if declared is None]:
            raise ValueError(f"its input {untyped[0]!r} has no type")
        if not graph.outputs:
            raise ValueError("its graph has no outputs")
        if not parser.unsupported:
            name_narrow_types(graph)
    except REFUSALS as error:
        raise ValueError(plain(f"cannot load {label}: {error}")) from None
    if parser.unsupported:
        lacking = "".join(f"\n  {item}" for item in parser.unsupported)
        raise UnsupportedModelError(
            plain(f"cannot load {label}: these are not supported:{lacking}")
        )
    return Model(label, graph, _metadata(proto))


def _opened(source: Source) -> BinaryIO:
    if not isinstance(source, str | os.PathLike):
        return io.BytesIO(bytes(source))
    if (path := Path(source)).exists() and not path.is_file():
        raise ValueError("it is a folder or a device: name the .onnx file")
    if path.stat().st_size > _MOST_BYTES:
        raise ValueError(f"it is {kind_of(path, [ONNX]) or 'over 2 GB, as no ONNX file is'}")
    return path.open("rb")


def _proto(file: BinaryIO, name: str, allowance: Allowance) -> tuple[ModelProto, dict[bytes, Cut]]:
    if not (start := file.read(START_BYTES)):
        raise ValueError("it is empty")
    allowance.earn(file.seek(0, os.SEEK_END))
    other_kind = kind_of_bytes(start, name, [ONNX])
    data, cuts = skimmed(file)
    try:
        return _whole(ModelProto.FromString(data), other_kind), cuts
    except DecodeError:
        raise ValueError(f"it is {other_kind or 'cut short, damaged, or no ONNX model'}") from None


def _size_of(proto: ModelProto) -> int:
    """Asking the whole would serialise it, which fails past 2 GB."""
    parts = *proto.functions, *proto.graph.node, *proto.graph.sparse_initializer
    return sum(part.ByteSize() for part in parts)


def _whole(proto: ModelProto, other_kind: str | None) -> ModelProto:
    """A file that is cut between two fields still parses. The opsets come after the graph."""
    for name, is_there in (("graph", proto.HasField("graph")), ("opset", proto.opset_import)):
        if not is_there:
            cause = other_kind or f"cut short, or no ONNX model: it has no {name}"
            raise ValueError(f"it is {cause}")
    return proto


def _metadata(proto: ModelProto) -> Metadata:
    return Metadata(
        proto.producer_name,
        proto.graph.name,
        proto.domain,
        proto.doc_string,
        proto.graph.doc_string,
        proto.model_version,
        {entry.key: entry.value for entry in proto.metadata_props},
    )
