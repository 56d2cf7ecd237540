"""Time published ONNX models beside ONNX Runtime, and beside OpenVINO if it is installed.

It downloads MiniLM and Piper from Hugging Face. The packages rapidocr and silero-vad have others,
and the rest are exported on first use, which needs torch and transformers.
"""

import sys
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import EXAMPLES, Contenders, check_close, report, select
from pytorch_exports import exported

import oarlock as ol
from oarlock_cli._bench.engines import ModelSession

ENGINES = {"oarlock": "oarlock", "ONNX Runtime": "onnxruntime", "OpenVINO": "openvino"}
Feed = dict[str, Any]
_MINILM = "Xenova/all-MiniLM-L6-v2"
_PIPER = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"


def integers(low: int, high: int, *shape: int) -> Any:
    return np.random.default_rng(0).integers(low, high, shape)


def noise(*shape: int) -> Any:
    return np.random.default_rng(0).uniform(-1, 1, shape).astype("float32")


_TOKENS = {
    "input_ids": integers(1000, 9000, 3, 41),
    "attention_mask": integers(1, 2, 3, 41),
    "token_type_ids": integers(0, 1, 3, 41),
}
_SOUND = {"input": noise(1, 576), "state": noise(2, 1, 128), "sr": np.array(16000)}
# With no noise, so that the two can be compared.
_PHONEMES = {
    "input": integers(1, 100, 1, 47),
    "input_lengths": np.array([47]),
    "scales": np.float32([0, 1, 0]),
}
_TEXT = {"input_ids": integers(1000, 9000, 1, 128), "attention_mask": integers(1, 2, 1, 128)}
_WRITTEN = {"decoder_input_ids": integers(1000, 9000, 1, 16)}
_SPEECH = _WRITTEN | {
    "input_features": noise(1, 80, 3000),
    "decoder_attention_mask": integers(1, 2, 1, 16),
}
_EXPORT = "exported by PyTorch"
# A repository or a package, the file in it, the feed, and how far the first outputs may differ.
CASES: dict[str, tuple[str, str, Feed, float]] = {
    "MiniLM": (_MINILM, "onnx/model.onnx", _TOKENS, 1e-4),
    # One rounding that goes the other way moves an activation by a whole step.
    "MiniLM, int8": (_MINILM, "onnx/model_quantized.onnx", _TOKENS, 0.2),
    "PP-OCRv6 detection": (
        "rapidocr",
        "models/PP-OCRv6_det_small.onnx",
        {"x": noise(1, 3, 416, 544)},
        1e-4,
    ),
    "PP-OCRv6 recognition": (
        "rapidocr",
        "models/PP-OCRv6_rec_small.onnx",
        {"x": noise(3, 3, 48, 328)},
        1e-4,
    ),
    "Silero VAD": ("silero_vad", "data/silero_vad.onnx", _SOUND, 1e-4),
    "Piper": (*_PIPER, _PHONEMES, 1e-3),
    "ResNet-50": ("microsoft/resnet-50", _EXPORT, {"pixel_values": noise(1, 3, 224, 224)}, 1e-4),
    "DistilBERT": ("distilbert/distilbert-base-uncased", _EXPORT, _TEXT, 1e-4),
    "Whisper-tiny": ("openai/whisper-tiny", _EXPORT, _SPEECH, 1e-3),
    "T5-small": ("google-t5/t5-small", _EXPORT, _TEXT | _WRITTEN, 1e-3),
}


def path_of(case: str) -> Path | None:
    source, file, feed, _ = CASES[case]
    if file == _EXPORT:
        return exported(source, feed)
    if "/" in source:
        from huggingface_hub import hf_hub_download

        return Path(hf_hub_download(source, file))
    spec = find_spec(source)
    return Path(spec.origin).parent / file if spec and spec.origin else None


@cache
def session_of(name: str, path: Path, case: str, backend: str) -> tuple[Any, Any]:
    """Return an engine as `oarlock bench` sets it up, and its first output."""
    if backend not in (item.name for item in ol.introspect.backends()):
        sys.path.append(str(EXAMPLES / f"{backend}_compiler"))
        ol.plugin.register(import_module(f"oarlock_{backend}"))
    session = ModelSession(ENGINES[name], backend, "cpu")
    _, (first, *_), _ = session.load(path, CASES[case][2])
    return session, first


def timed(name: str, path: Path, case: str, backend: str) -> tuple[float, Any] | None:
    if name == "OpenVINO" and case == "Silero VAD":  # It cannot convert that one.
        return None
    session, first = session_of(name, path, case, backend)
    return min(session.time(0.3)), first


def compare(backend: str, peers: list[str], description: str | None, suffix: str = "") -> None:
    for case in select(CASES, description):
        source, _, _, tolerance = CASES[case]
        if (path := path_of(case)) is None:
            print(f"{case}: not timed, since {source} is not installed")
            continue
        with Contenders(["oarlock", *peers]) as contenders:
            times, results = contenders.race(4, timed, path, case, backend)
        check_close(case, results["oarlock"], results["ONNX Runtime"], tolerance)
        report(case + suffix, times.pop("oarlock"), times)


if __name__ == "__main__":
    compare("cpu_cpp", ["ONNX Runtime", *["OpenVINO"] * bool(find_spec("openvino"))], __doc__)
