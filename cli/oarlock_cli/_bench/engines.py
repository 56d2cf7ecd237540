"""The engines that can run an ONNX file, each set up to be as quick as it can in float32."""

import importlib
import os
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import oarlock
from oarlock_cli._bench.libraries import OURS
from oarlock_cli._bench.worker import Stopwatch, wait_until_idle
from oarlock_cli._models.kernels import Kernel, profiled

_Run = Callable[[dict[str, Any]], list[Any]]


def _ours(_: Any, path: Path) -> _Run:
    session = oarlock.onnx.InferenceSession(path)
    return lambda feed: session.run(None, feed)


def _onnxruntime(module: Any, path: Path) -> _Run:
    module.disable_telemetry_events()
    options = module.SessionOptions()
    options.intra_op_num_threads = oarlock.get_num_threads()
    session = module.InferenceSession(str(path), options, providers=["CPUExecutionProvider"])
    return lambda feed: session.run(None, feed)


def _openvino(module: Any, path: Path) -> _Run:
    settings = {
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_PRECISION_HINT": "f32",
        "INFERENCE_NUM_THREADS": oarlock.get_num_threads(),
    }
    request = module.Core().compile_model(str(path), "CPU", settings).create_infer_request()
    return lambda feed: list(request.infer(feed, share_inputs=True).to_tuple())


_OPENERS = {OURS: _ours, "onnxruntime": _onnxruntime, "openvino": _openvino}
ENGINES = tuple(name for name in _OPENERS if name != OURS)


class ModelSession(Stopwatch):
    """Runs a model inside the worker process, from NumPy arrays to NumPy arrays."""

    def __init__(self, library: str, backend: str, place: str) -> None:
        super().__init__(time.perf_counter)
        # Both peers can report their use as they are imported. OpenVINO does so through a package
        # that it can do without, and an entry of None makes importing that fail.
        sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
        os.environ["ORT_DISABLE_TELEMETRY"] = "1"
        self._open, self._module = _OPENERS[library], importlib.import_module(library)
        if library == OURS:
            oarlock.set_device(place)
            oarlock.set_backend(backend)
            importlib.import_module("onnx")  # So that no engine's first result includes an import.
            _ = oarlock.onnx.InferenceSession

    def version(self) -> str:
        return str(self._module.__version__).partition("-")[0]

    def load(self, path: Path, feed: dict[str, Any]) -> tuple[float, list[Any], list[Any]]:
        """Return the seconds from the file to the first outputs, those, and a second run's."""
        start = time.perf_counter()
        run = self._open(self._module, path)
        first = run(feed)
        seconds = time.perf_counter() - start
        self._expression, self._names = "run(feed)", {"run": run, "feed": feed}
        second = run(feed)
        wait_until_idle()
        return seconds, first, second

    def kernels(self) -> list[Kernel]:
        return profiled(lambda: eval(self._expression, self._names))
