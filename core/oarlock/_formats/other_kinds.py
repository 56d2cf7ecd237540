"""Naming a file that was given to the wrong loader, with the way to load it."""

import re
from collections.abc import Container
from pathlib import Path

START_BYTES = 1024
_THEN = "and give the arrays to oarlock.to_tensor"
_TORCH = f"read it with torch.load(path, weights_only=True), {_THEN}"
_PADDLE_MODEL = "a Paddle inference model: in Paddle, read it with paddle.jit.load"
ONNX = "an ONNX model: read it with oarlock.onnx.load"
SAFETENSORS = "a safetensors file: read it with oarlock.load"
INDEX = "the index of a sharded checkpoint: read it with oarlock.load"
MODEL = (
    "a saved oarlock model: give its path, less .json, to jit.load or static.load_inference_model"
)

# Patterns for how a file begins and for its name. The first row that fits counts.
_KINDS = [
    (rb".{4}\0{4}\{", "", SAFETENSORS),
    (rb'\{.*"format"\s*:\s*"oarlock\.program"', "", MODEL),
    (rb'\{.*"weight_map"\s*:', "", INDEX),
    (rb'\{.*"magic"\s*:\s*"pir"', "", _PADDLE_MODEL),
    (rb"version https://git-lfs", "", "a Git LFS pointer: `git lfs pull` fetches the file itself"),
    (
        rb"(?i)<(!doctype html|html|head|body|!--|\?xml)",
        "",
        "a web page (HTML or XML): download the file itself, and not the page about it",
    ),
    (
        rb"PK\x03\x04.{26}[^\0]*?\.npy",
        "",
        f"a NumPy .npz archive: read it with numpy.load, {_THEN}",
    ),
    (
        rb"PK\x03\x04.{26}[^\0]*?(\.pkl|/data/|/\.?[a-z_]*version)",
        "",
        f"a zip archive of PyTorch's pickles, as torch.save writes: {_TORCH}",
    ),
    (rb"PK\x03\x04", "", "a zip archive: unpack it first"),
    (
        rb"\x80[\x02-\x05]",
        r"\.pd(params|opt)$",
        "a pickle of Paddle's: read it with oarlock.paddle.load",
    ),
    (
        rb"\x80[\x02-\x05]",
        "",
        f"a pickle, which could run any code: if torch.save wrote it, {_TORCH}. If you trust it, "
        "paddle.load or pickle.load reads the others",
    ),
    (rb"\x93NUMPY", "", "a NumPy .npy file: use oarlock.to_tensor(numpy.load(path))"),
    (rb"GGUF", "", f"a GGUF model: read it with gguf.GGUFReader, {_THEN}"),
    (rb"\x89HDF\r\n", "", f"an HDF5 file, such as Keras writes: read it with h5py.File, {_THEN}"),
    (rb".{4}TFL3", "", "a TensorFlow Lite model: read it with LiteRT's Interpreter"),
    (rb".{4}ORTM", "", "in ONNX Runtime's own format: use the ONNX file that it was made from"),
    (rb"\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh|.{257}ustar", "", "an archive: unpack it first"),
    (rb"\x08[\x01-\x1f][\x12\x1a\x22\x28\x32\x3a\x42]", "", ONNX),
    (rb".", r"\.onnx$", ONNX),
    (rb".", r"\.pd(model|iparams)$", _PADDLE_MODEL),
    (rb".", r"\.msgpack$", f"Flax's weights: use flax.serialization.msgpack_restore, {_THEN}"),
]


def kind_of(path: Path, other_than: Container[str] = ()) -> str | None:
    """Return such as "a GGUF model: read it with ...", or None."""
    if path.is_dir():
        patterns = "*.safetensors.index.json", "*.safetensors"
        inside = next((item for pattern in patterns for item in sorted(path.glob(pattern))), None)
        return "a folder: name a file in it" + (f", such as {inside.name}" if inside else "")
    if not path.is_file():
        return None
    with open(path, "rb") as file:
        return kind_of_bytes(file.read(START_BYTES), path.name, other_than)


def kind_of_bytes(data: bytes, file_name: str = "", other_than: Container[str] = ()) -> str | None:
    start = data[:START_BYTES]
    starts = start, start.removeprefix(b"\xef\xbb\xbf").lstrip()
    for beginning, name, kind in _KINDS:
        if re.search(name, file_name) and any(re.match(beginning, x, re.DOTALL) for x in starts):
            return None if kind in other_than else kind
    return None
