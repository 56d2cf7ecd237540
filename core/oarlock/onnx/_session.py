"""ONNX Runtime's way to run a model, on NumPy arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from onnx import TensorProto, helper

from oarlock import _native
from oarlock._base.grad_mode import no_grad
from oarlock._base.modes import eagerly
from oarlock._base.places import (
    HOST,
    Place,
    as_place,
    current_place,
    is_compiled_with_cuda,
    placed_on,
)
from oarlock._base.threads import set_num_threads
from oarlock.onnx._dtypes import NARROW
from oarlock.onnx._import.reading import Metadata, Source, read
from oarlock.onnx._import.types import ValueType
from oarlock.onnx._inputs import FeedError
from oarlock.onnx._layer import OnnxLayer
from oarlock.onnx._shortcut import Shortcut

_CPU, _CUDA = "CPUExecutionProvider", "CUDAExecutionProvider"


@dataclass(frozen=True)
class NodeArg:
    """An input or an output. A length in `shape` is an int, a name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """A model from a path, bytes or a ModelProto, as ONNX Runtime's class has it.

    It runs on the place of the first of `providers` that is available, by default on the current
    place. Threads may share one.

    >>> ol.onnx.export(nn.ReLU(), "model.onnx", [ol.static.InputSpec(["n"], name="x")])
    >>> ol.onnx.InferenceSession("model.onnx").run(None, {"x": np.float32([-1, 2])})
    [array([0., 2.], dtype=float32)]
    """

    def __init__(
        self,
        path_or_bytes: Source,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Mapping[str, Any]]] | None = None,
        provider_options: Sequence[Mapping[str, Any]] | None = None,
    ) -> None:
        _apply(sess_options)
        self._place = _place_for(providers, provider_options) if providers else current_place()
        with eagerly(), placed_on(self._place):
            self._layer = OnnxLayer(model := read(path_or_bytes))
        for weight in self._layer.state_dict().values():
            _native.seal(weight)
        self._shortcut = Shortcut(self._layer) if self._place is HOST else None
        self._metadata = model.metadata
        self._outputs = model.graph.outputs, model.graph.output_types

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        run_options: None = None,
    ) -> list[Any]:
        """Return the outputs of these names, or all. A sequence is a list, and a map a dict."""
        names, types = self._outputs
        if run_options is not None:
            raise ValueError("run: run_options are not supported")
        if type(input_feed) is not dict and not isinstance(input_feed, Mapping):
            raise FeedError(f"run: input_feed must be a dict, got {type(input_feed).__name__}")
        if isinstance(output_names, str) or (output_names and not {*output_names} <= {*names}):
            raise ValueError(
                f"run: output_names must be a list among {names}, got {output_names!r}"
            )
        has_repeats = output_names and len({*output_names}) < len(output_names)
        if self._shortcut and not has_repeats and (arrays := self._shortcut.run(input_feed)):
            return [arrays[names.index(name)] for name in output_names] if output_names else arrays
        with eagerly(), no_grad(), placed_on(self._place):
            results = self._layer._run((), input_feed)
            wanted = map(names.index, output_names) if output_names else range(len(names))
            return [_as_arrays(results[position], types[position]) for position in wanted]

    def get_inputs(self) -> list[NodeArg]:
        """Return those that a feed must have."""
        return [_described(*item) for item in self._layer._inputs.types.items()]

    def get_overridable_initializers(self) -> list[NodeArg]:
        """Return the inputs that have a stored value, which a feed may replace."""
        return [_described(*item) for item in self._layer._inputs.replaceable.items()]

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_described, *self._outputs))

    def get_modelmeta(self) -> Metadata:
        return replace(self._metadata, custom_metadata_map={**self._metadata.custom_metadata_map})

    def get_providers(self) -> list[str]:
        return [_CUDA, _CPU] if self._place.kind == "gpu" else [_CPU]


def _apply(options: Any) -> None:
    """Take ONNX Runtime's SessionOptions. Most tune that engine, and mean nothing to another."""
    for name in ("optimized_model_filepath", "enable_profiling"):
        if getattr(options, name, None):
            raise ValueError(f"InferenceSession: sess_options.{name} is not supported")
    if (threads := getattr(options, "intra_op_num_threads", 0)) > 0:
        set_num_threads(threads)


def _place_for(providers: Sequence[Any], options: Sequence[Mapping[str, Any]] | None) -> Place:
    for position, provider in enumerate(providers):
        own = options[position] if options else {}
        name, settings = (provider, own) if isinstance(provider, str) else provider
        if name == _CPU:
            return HOST
        if name == _CUDA and is_compiled_with_cuda():
            return as_place(f"gpu:{settings.get('device_id', 0)}")
    raise ValueError(
        f"InferenceSession: none of the providers is available, got {providers!r}; "
        f"add {_CPU!r}, or leave them out to run on the current place"
    )


def _described(name: str, declared: ValueType | None) -> NodeArg:
    is_tensor = declared is not None and declared.kind == "tensor"
    return NodeArg(name, str(declared or ""), list(declared.shape or ()) if is_tensor else [])  # type: ignore[union-attr]


def _as_arrays(value: Any, declared: ValueType | None) -> Any:
    if isinstance(value, dict):  # ZipMap's columns.
        rows = zip(*(column.tolist() for column in value.values()), strict=True)
        return [dict(zip(value, row, strict=True)) for row in rows]
    if value is None or isinstance(value, list):
        return value and [_as_arrays(item, declared) for item in value]
    array = value.numpy()
    if declared is not None and declared.element == TensorProto.INT64:
        return array.astype("int64", copy=False)  # A device may hold it as int32.
    is_narrow = declared is not None and declared.element in NARROW
    return array.astype(helper.tensor_dtype_to_np_dtype(declared.element)) if is_narrow else array  # type: ignore[union-attr]
