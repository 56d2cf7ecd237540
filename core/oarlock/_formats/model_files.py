"""The two files of a saved model, which change together for all who save and load at once.

The tensors' file has their digest in its name, so replacing the JSON switches both at one stroke.
"""

import os
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from oarlock._base import dtypes
from oarlock._base.dtypes import DType, as_dtype
from oarlock._base.modes import eagerly
from oarlock._base.places import current_place
from oarlock._formats import files, stored_json, tensor_files
from oarlock._formats.other_kinds import MODEL, SAFETENSORS, kind_of
from oarlock._native import Tensor

PathPrefix = str | os.PathLike[str]

FORMAT = "oarlock.program"
DIGEST = "tensors_sha256"  # Its key in the JSON.
_STORED_AS = {
    dtypes.bfloat16: dtypes.uint16,
    dtypes.complex64: dtypes.float32,
    dtypes.complex128: dtypes.float64,
}


def json_path(prefix: PathPrefix) -> Path:
    return Path(f"{os.fspath(prefix)}.json")


def _tensors_path(path: Path, digest: str) -> Path:
    return path.with_name(f"{path.name.removesuffix('.json')}.{digest[:16]}.safetensors")


def _home(path: Path) -> Path:
    """A link to another model's JSON stands for that model, whose tensors lie beside it."""
    target = Path(os.path.realpath(path))
    return target if target.name.endswith(".json") else path


def write(path: Path, document: dict[str, Any], tensors: Mapping[str, Tensor]) -> str:
    """Return the digest of the tensors, which is also written as the document's `DIGEST`."""
    import hashlib

    forms = tensor_files.in_file_order(
        {
            key: tensor_files.form_as(x, _STORED_AS.get(x.dtype, x.dtype))
            for key, x in tensors.items()
        }
    )
    document[DIGEST] = blank = os.urandom(32).hex()
    text = stored_json.to_text(document).replace('{"op":', '\n{"op":') + "\n"
    stored_json.require_size(len(text), stored_json.MOST_PROGRAM_BYTES)
    header, target, home = tensor_files.header(forms), files.target_of(path), _home(path)
    with files.drafting(target, home.parent) as weights, files.drafting(target) as program:
        weights.file.write(header)
        digest = hashlib.sha256(header)
        with eagerly():
            for piece in (x for key in forms for x in tensor_files.bytes_of(tensors[key])):
                digest.update(piece)
                weights.file.write(piece)
        weights.finish()
        program.file.write(text.replace(blank, digest.hexdigest()).encode())
        program.finish()
        current = _tensors_path(home, digest.hexdigest())
        # Or one saver could delete the tensors that another is about to name.
        with files.taking_turns(home.parent) as is_alone:
            weights.replace(current)
            program.replace(target)
            stem = re.escape(home.name.removesuffix(".json"))
            others = stem + r"\.[0-9a-f]{16}\.safetensors"
            files.remove_files(home.parent, others, current, if_abandoned=not is_alone)
    return digest.hexdigest()


class Contents(NamedTuple):
    document: dict[str, Any]
    size: int  # Of the JSON, in bytes.
    tensors: dict[str, Tensor]


def read(path: Path, check: Callable[[Any], None]) -> Contents:
    """`check` sees the JSON's value first."""
    if not path.exists() and (kind := kind_of(given := Path(str(path).removesuffix(".json")))):
        raise ValueError(f"there is no such file, and {given.name} is {kind}")
    while True:
        with files.open_plain(path) as file:
            document = _read_document(file, path)
            check(document)
            try:
                weights = _open_tensors(path, document[DIGEST])
            except FileNotFoundError:
                if files.is_still_at(file.fileno(), path):
                    raise
                continue  # A saver has replaced the model meanwhile.
            with weights, eagerly():
                return Contents(document, file.tell(), _read_tensors(weights, document))


def _read_document(file: BinaryIO, path: Path) -> dict[str, Any]:
    try:
        document = stored_json.from_file(file, stored_json.MOST_PROGRAM_BYTES)
        if not isinstance(document, dict) or document.get("format") != FORMAT:
            raise ValueError("it is not a saved oarlock program")
    except ValueError:
        if kind := kind_of(path, other_than=[MODEL]):
            raise ValueError(f"it is {kind}") from None
        raise
    return document


def _open_tensors(path: Path, digest: str) -> BinaryIO:
    if not re.fullmatch("[0-9a-f]{64}", digest):
        raise ValueError(f"its {DIGEST} is not a digest")
    try:
        return files.open_plain(_tensors_path(path, digest))
    except FileNotFoundError:
        return files.open_plain(_tensors_path(_home(path), digest))


def _read_tensors(file: BinaryIO, document: dict[str, Any]) -> dict[str, Tensor]:
    import hashlib

    wanted: dict[str, DType] = {key: as_dtype(x) for key, x in document["tensors"].items()}
    try:
        reader = tensor_files.Reader(file)
    except ValueError as error:
        if kind := kind_of(Path(file.name), other_than=[SAFETENSORS]):
            raise ValueError(f"{file.name} is {kind}") from None
        raise ValueError(f"{file.name} is cut short or damaged ({error})") from None
    digest, found = hashlib.sha256(reader.header), {}
    for key, form in reader.forms.items():
        dtype = wanted.get(key, form.dtype)
        if key in wanted and form.dtype is not _STORED_AS.get(dtype, dtype):
            raise ValueError(f"a tensor of {dtype.name} is stored as {form.dtype.name}")
        found[key] = reader.tensor(key, dtype, current_place(), digest.update)
    if digest.hexdigest() != document[DIGEST]:
        raise ValueError(f"{file.name} is cut short or damaged: its checksum differs")
    tensors = {key: found[key] for key in wanted}
    for key, offsets in document["offsets"].items():
        tensors[key].set_lod(offsets)
    return tensors
