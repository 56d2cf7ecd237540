"""Guessing a model's open lengths, from the names and layouts that exporters use."""

import itertools
import math
import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from oarlock_cli._models.description import Declared, Description
from oarlock_cli._models.given import Given, length_names
from oarlock_cli._samples import Shape

# For each role that a length can have, the values to try, the likeliest first.
_CANDIDATES = {
    "batch": (1, 2),
    "sequence": (32, 8, 1, 128, 77, 512),
    "past": (0, 16),
    "side": (224, 640, 256, 512, 384, 32),
    "channels": (3, 1, 4),
    "samples": (16000, 576, 512),
    "chunk": (576, 512, 288, 16000),  # Of audio, for a model that carries a state along.
    "frames": (3000, 100),
    "bands": (80, 128),
}
_RANKS = (2, 1, 4, 3, 0)  # For an input that declares none.
CACHE = r"past|cache_(?!pos)|_cache$|^cache$"
STATE = r"(^|[_.])(state|[hc][0nx]?|hidden|cell)([_.]?(in|\d+))?$"
AUDIO = r"audio|wav|speech|signal|pcm|input_values"
SAMPLE_RATE = r"^sr$|sampl.*rate"


class Guess(NamedTuple):
    shapes: dict[str, Shape]
    roles: dict[str, list[str]]  # Of each axis of each input.

    def length_in_role(self, *roles: str, first: str | None = None) -> int | None:
        """Return the first length that has such a role, looking at the input `first` first."""
        for name in sorted(self.shapes, key=lambda name: name != first):
            for length, role in zip(self.shapes[name], self.roles[name], strict=True):
                if role in roles:
                    return length
        return None


def is_named(name: object, pattern: str) -> bool:
    return isinstance(name, str) and re.search(pattern, name, re.IGNORECASE) is not None


def guesses(model: Description, given: Given) -> Iterator[Guess]:
    """Yield shapes for all the inputs that agree with what is given, the likeliest first."""
    has_any_rank = any(
        x.shape is None and x.name not in given.shapes for x in model.inputs.values()
    )
    by_rank = [_guesses(model, given, rank) for rank in (_RANKS if has_any_rank else _RANKS[:1])]
    return filter(None, itertools.chain.from_iterable(itertools.zip_longest(*by_rank)))


def _guesses(model: Description, given: Given, rank: int) -> Iterator[Guess]:
    labels = {
        name: length_names(item, len(given.shapes.get(name, range(rank))))
        for name, item in model.inputs.items()
    }
    known, roles = dict(given.lengths), {}
    role_of: dict[str, str] = {}
    for name, axes in labels.items():
        roles[name] = [_role(model.inputs[name], axes, axis, labels) for axis in range(len(axes))]
        for axis, label in enumerate(axes):
            if isinstance(label, str):
                role_of.setdefault(label, roles[name][axis])
                if (name, axis) in model.widths:
                    known.setdefault(label, model.widths[name, axis])

    def candidates(role: str) -> list[int]:
        """A length that is not given follows one of the same role that is."""
        alike = (n for label, n in given.lengths.items() if role_of.get(label) == role)
        return list(dict.fromkeys([*alike, *_CANDIDATES[role]]))

    open_roles = {role for label, role in role_of.items() if label not in known} - {"total"}
    choices = {role: candidates(role) for role in _CANDIDATES if role in open_roles}
    for picks in sorted(itertools.product(*(range(len(x)) for x in choices.values())), key=sum):
        chosen = {role: choices[role][pick] for role, pick in zip(choices, picks, strict=True)}
        lengths = {label: chosen[role] for label, role in role_of.items() if role in chosen} | known
        lengths |= {x: n for x in lengths if x not in known and (n := _worked_out(x, lengths))}
        # A decoder's mask covers its cache and the new tokens.
        partial = _guess(labels, roles, lengths, given, 0)
        new = partial.length_in_role("sequence", first="input_ids") or 1
        total = (partial.length_in_role("past") or 0) + new
        yield _guess(labels, roles, lengths, given, total)


def _guess(
    labels: dict[str, list[int | str]],
    roles: dict[str, list[str]],
    lengths: dict[str, int],
    given: Given,
    total: int,
) -> Guess:
    shapes = {
        name: tuple(lengths.get(item, total) if isinstance(item, str) else item for item in axes)
        for name, axes in labels.items()
    }
    return Guess({name: given.shapes.get(name, shape) for name, shape in shapes.items()}, roles)


def _worked_out(label: str, lengths: dict[str, int]) -> int | None:
    """Return the value of a name such as "2*n + 1"."""
    try:
        return sum(
            math.prod(
                lengths[word] if word in lengths else int(word)
                for word in map(str.strip, term.split("*"))
            )
            for term in label.split("+")
        )
    except ValueError:
        return None


def _role(item: Declared, axes: list[int | str], axis: int, inputs: Collection[str]) -> str:
    has_rate, has_cache, has_state = (
        any(is_named(other, kind) for other in inputs) for kind in (SAMPLE_RATE, CACHE, STATE)
    )
    name, rank = item.name, len(axes)
    label = item.shape[axis] if item.shape else None
    is_last, is_sequence = axis == rank - 1, is_named(label, "seq|time|frame|len")
    is_float = "float" in str(item.dtype)
    if is_named(label, r"batch|^(n|b|bs)$") or (axis == 0 and rank > 1 and not is_sequence):
        return "batch"
    if is_named(name, STATE) or (rank == 1 and is_named(name, r"len(gth)?s?$|sid|speaker")):
        return "batch"
    if has_cache and is_last and is_named(name, "mask") and not is_named(name, "encoder"):
        return "total"
    if is_named(name, CACHE):
        is_past = isinstance(axes[axis], str) and not is_named(f"{name} {label}", "encoder|cross")
        return "past" if is_past else "sequence" if isinstance(axes[axis], str) else "fixed"
    if is_named(name, "input_features|mel") and rank == 3:
        return "frames" if is_last else "bands"
    is_audio = has_rate or is_named(name, AUDIO) or is_named(label, "sample")
    if is_float and is_last and (is_audio or (has_state and rank == 2 and is_sequence)):
        return "chunk" if has_state else "samples"
    if rank >= 4 and not is_sequence and (is_float or str(item.dtype) == "uint8"):
        has_channels_last = axes[-1] in (1, 3, 4) or is_named(item.shape and item.shape[-1], "chan")
        if axis == (rank - 1 if has_channels_last else 1):
            return "channels"
        return "side" if axis >= rank - 2 - has_channels_last else "sequence"
    return "side" if is_named(label, "height|width") else "sequence"
