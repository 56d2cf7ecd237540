"""The inputs, shapes and lengths that the user typed."""

import json
import os
import re
import tokenize
import zipfile
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from oarlock_cli._models.description import Array, Declared, Description
from oarlock_cli._models.options import Request
from oarlock_cli._samples import Shape
from oarlock_cli._terminal import format_shape, parse_shape

_NPY, _ZIP = b"\x93NUMPY", b"PK"
# NumPy passes on whatever its parsers of headers and archives raise.
_DAMAGE = (
    *(ValueError, TypeError, EOFError, ArithmeticError, MemoryError, RuntimeError, SyntaxError),
    *(tokenize.TokenError, zipfile.BadZipFile, zlib.error),
)


@dataclass
class Given:
    arrays: dict[str, Array] = field(default_factory=dict)
    sources: dict[str, str] = field(default_factory=dict)  # The file or the text of each array.
    shapes: dict[str, Shape] = field(default_factory=dict)  # The arrays' too.
    lengths: dict[str, int] = field(default_factory=dict)  # By `length_names`.


def length_names(declared: Declared, rank: int) -> list[int | str]:
    """Return each axis's fixed length, or else its name, which by default is INPUT.AXIS."""
    shape = (None,) * rank if declared.shape is None else declared.shape
    return [f"{declared.name}.{axis}" if item is None else item for axis, item in enumerate(shape)]


def read_given(request: Request, model: Description) -> Given:
    given = Given()
    known = model.inputs | model.replaceable
    for text in request.inputs:
        name, source = _split(text, known)
        for key, array in _arrays(name, source, model, given).items():
            if key in given.arrays:
                raise ValueError(f"the input {key!r} is given twice")
            given.arrays[key] = array = _fitted(array, _find(key, model), source)
            given.sources[key], given.shapes[key] = source, array.shape
    for text in request.shapes:
        name, _, lengths = text.rpartition("=")
        declared, shape = _find(name or _only_open(model), model), parse_shape(lengths)
        if declared.name not in model.inputs:
            raise ValueError(f"--shape: the input {name!r} has a stored value; use --input")
        _check_shape(declared, shape, "--shape gives")
        if (earlier := given.shapes.setdefault(declared.name, shape)) != shape:
            both = " and ".join(map(format_shape, (earlier, shape)))
            raise ValueError(f"the input {declared.name!r} is given two shapes, {both}")
    for text in request.lengths:
        _add_length(text, model, given)
    for name, shape in given.shapes.items():
        for label, length in zip(length_names(known[name], len(shape)), shape, strict=True):
            if isinstance(label, str):
                given.lengths.setdefault(label, length)
    return given


def _split(text: str, known: dict[str, Declared]) -> tuple[str | None, str]:
    """Both a name and a path may hold an equals sign."""
    for name in sorted(known, key=len, reverse=True):
        if text.startswith(f"{name}="):
            return name, text[len(name) + 1 :]
    name, equals, source = text.partition("=")
    return (name, source) if equals and not os.path.exists(text) else (None, text)


def _find(name: str, model: Description) -> Declared:
    if found := model.inputs.get(name) or model.replaceable.get(name):
        return found
    takes = ", ".join(map(repr, model.inputs)) or "nothing"
    raise ValueError(f"the model takes {takes}, and has no input {name!r}")


def _only_open(model: Description) -> str:
    names = [
        name
        for name, item in model.inputs.items()
        if item.shape is None or any(type(length) is not int for length in item.shape)
    ] or list(model.inputs)
    if len(names) != 1:
        among = ", ".join(map(repr, names)) or "none"
        raise ValueError(f"--shape must name an input, as in NAME=1x32; the model has {among}")
    return names[0]


def _arrays(name: str | None, source: str, model: Description, given: Given) -> dict[str, Array]:
    if name is not None:
        declared = _find(name, model)
        if re.match(r"\s*([-\d.\[]|true$|false$)", source) and not _is_path(source):
            return {name: _typed(source, declared)}
    found = _read(Path(os.path.expanduser(source)))
    if isinstance(found, dict):
        if name is not None and name not in found and len(found) != 1:
            raise ValueError(f"{source} holds {list(found)}, and no array {name!r}")
        return found if name is None else {name: found.get(name, next(iter(found.values())))}
    if name is None:  # The input that the file is named for, or else the next.
        free = (item for item in model.inputs if item not in given.arrays)
        name = stem if (stem := Path(source).stem) in model.inputs else next(free, None)
    if name is None:
        raise ValueError(f"the model has no input left for {source}")
    return {name: found}


def _is_path(text: str) -> bool:
    return os.sep in text or text.lower().endswith((".npy", ".npz")) or os.path.isfile(text)


def _typed(text: str, declared: Declared) -> Array:
    """A single number fills a fixed shape."""
    try:
        values = np.array(json.loads(f"[{text}]" if re.match(r"[^\[]*,", text) else text))
    except (ValueError, RecursionError):
        values = np.array(None)
    if values.dtype.kind not in "biuf":
        raise ValueError(
            f"the input {declared.name!r} must be a file, a number or a list such as [1, 0.5], "
            f"got {text!r}"
        )
    if not values.ndim and declared.shape:
        values = np.full([item if type(item) is int else 1 for item in declared.shape], values)
    with np.errstate(all="ignore"):
        converted = values.astype(declared.dtype)
    is_kept = np.isfinite(converted) if "float" in converted.dtype.name else converted == values
    if not is_kept.all():
        raise ValueError(f"the input {declared.name!r} must be {declared}, which cannot be {text}")
    return converted


def _read(path: Path) -> Array | dict[str, Array]:
    try:
        with path.open("rb") as file:
            if not (start := file.read(len(_NPY))).startswith((_NPY, _ZIP)):
                raise ValueError("it is no .npy or .npz file" if start else "it is empty")
        if start == _NPY:  # Mapping checks the header against the size before memory is taken.
            return np.array(np.load(path, mmap_mode="r"))
        with path.open("rb") as file, np.load(file) as archive:
            arrays = dict(archive)
        if not arrays or not all(isinstance(item, np.ndarray) for item in arrays.values()):
            raise ValueError("it is a zip archive, but not of NumPy's arrays")
        return arrays
    except OSError as error:
        raise ValueError(f"cannot read {path}: {error.strerror or error}") from None
    except _DAMAGE as error:
        cause = str(error)
        if not cause.startswith("it is "):
            has_objects = re.search("(?i)object arrays|python objects", cause)
            cause = (
                "it holds Python objects"
                if has_objects
                else f"it is cut short or damaged ({cause})"
            )
        raise ValueError(f"cannot read {path}: {cause}") from None


def is_beyond_npy(dtype: np.dtype[np.generic]) -> bool:
    """Whether a .npy file would forget the dtype, as it does bfloat16."""
    return dtype.type.__module__ != "numpy"


def _fitted(array: Array, declared: Declared, source: str) -> Array:
    wanted = np.dtype(declared.dtype)
    if is_beyond_npy(wanted) and array.dtype.kind in "iuf":
        converted = array.astype(wanted)
        array = converted if "float" in wanted.name or np.all(converted == array) else array
    if array.dtype.newbyteorder("=") != wanted:
        raise ValueError(
            f"the input {declared.name!r} must be {declared}, but {source} holds {array.dtype.name}"
        )
    _check_shape(declared, array.shape, f"{source} has shape")
    return np.asarray(array, wanted, order="C")


def _check_shape(declared: Declared, shape: Shape, origin: str) -> None:
    wanted = declared.shape
    if wanted is not None and (
        len(wanted) != len(shape)
        or any(type(a) is int and a != b for a, b in zip(wanted, shape, strict=True))
    ):
        raise ValueError(
            f"the input {declared.name!r} must be {declared}, but {origin} {format_shape(shape)}"
        )


def _add_length(text: str, model: Description, given: Given) -> None:
    name, _, number = (part.strip() for part in text.rpartition("="))
    if not name or not re.fullmatch("[0-9]{1,18}", number):
        raise ValueError(f"--length must be a name and a whole number, as in batch=4, got {text!r}")
    axes = [
        (item.name, axis, label)
        for item in model.inputs.values()
        for axis, label in enumerate(length_names(item, 0))
        if isinstance(label, str)
    ]
    labels = {f"{owner}.{axis}": label for owner, axis, label in axes}
    if (label := (labels | {item: item for item in labels.values()}).get(name)) is None:
        known = ", ".join(map(repr, dict.fromkeys(labels.values()))) or "none"
        raise ValueError(f"the model has no open length {name!r}; it has {known}")
    length = int(number)
    others = [
        given.shapes[x][axis] for x, axis, item in axes if item == label and x in given.shapes
    ]
    for other in (given.lengths.setdefault(label, length), *others):
        if other != length:
            raise ValueError(f"the length {label!r} is given as both {other} and {length}")
