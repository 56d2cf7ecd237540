"""Writing a model to disk. One that is too large for protobuf has its weights in a second file.

That file has their digest in its name, so replacing the model switches both at one stroke, and
no file that a loaded model has mapped is ever changed.
"""

import hashlib
import re
from pathlib import Path
from typing import BinaryIO

from onnx import TensorProto

from oarlock._base.modes import eagerly
from oarlock._formats import files
from oarlock._formats.tensor_files import bytes_of
from oarlock._native import Tensor
from oarlock.onnx._export.models import Outline, embed, with_elements

MOST_BYTES = 2**31 - 2**20  # Of one file of protobuf, with room for its framing.
_MOST_EMBEDDED_BYTES = 1024  # Runtimes need small tensors at hand, to infer shapes.
_PAGE_BYTES = 4096  # Each tensor starts on a page, so that it can be mapped.


def _size_of(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def write(outline: Outline, path: Path) -> None:
    target, model = files.target_of(path), outline.model
    is_split = model.ByteSize() + sum(map(_size_of, outline.tensors.values())) > MOST_BYTES
    with files.drafting(target) as draft, files.drafting(target) as data:
        name = _write_data(outline, data.file, target) if is_split else ""
        if is_split:
            data.finish()
        draft.file.write((model if is_split else with_elements(outline)).SerializeToString())
        draft.finish()
        # Or one writer could delete the data that another is about to name.
        with files.taking_turns(target.parent) as is_alone:
            current = target.parent / name
            if is_split:
                data.replace(current)
            draft.replace(target)
            others = re.escape(target.name) + r"\.[0-9a-f]{16}\.data"
            files.remove_files(target.parent, others, current, if_abandoned=not is_alone)


def _write_data(outline: Outline, file: BinaryIO, target: Path) -> str:
    """Write the large initializers, and return the name under which the model looks for them."""
    digest, outside = hashlib.sha256(), []
    for initializer in outline.model.graph.initializer:
        tensor = outline.tensors[initializer.name]
        if (size := _size_of(tensor)) <= _MOST_EMBEDDED_BYTES:
            embed(initializer, tensor)
            continue
        file.write(bytes(-file.tell() % _PAGE_BYTES))
        outside.append((initializer, {"offset": file.tell(), "length": size}))
        digest.update(size.to_bytes(8, "little"))
        with eagerly():
            for piece in bytes_of(tensor):
                digest.update(piece)
                file.write(piece)
    name = f"{target.name}.{digest.hexdigest()[:16]}.data"
    for initializer, span in outside:
        initializer.data_location = TensorProto.EXTERNAL
        for key, value in {"location": name, **span}.items():
            initializer.external_data.add(key=key, value=str(value))
    return name
