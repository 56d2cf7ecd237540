"""Making up an input's values, of a kind that its name and its use suggest."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from oarlock_cli._models.description import Array, Declared, Description
from oarlock_cli._models.lengths import AUDIO, CACHE, SAMPLE_RATE, STATE, Guess, is_named

_LENGTHS = r"[_.]?len(gth)?s?$"
_ALONG_TIME = "sequence", "samples", "chunk", "frames"


class Recipe(NamedTuple):
    words: str
    make: Callable[[], Any]  # Gives what broadcasts to the input's shape.

    def array(self, declared: Declared, guess: Guess) -> Array:
        result = np.empty(guess.shapes[declared.name], declared.dtype)
        result[...] = np.asarray(self.make()).astype(result.dtype)
        return result


def _filled(value: Any, words: str | None = None) -> Recipe:
    return Recipe(words or str(value), lambda: value)


_ZEROS, _ONES = _filled(0, "zeros"), _filled(1, "ones")


def recipe_for(item: Declared, model: Description, guess: Guess, is_cautious: bool) -> Recipe:
    """If `is_cautious`, integers of unknown meaning are 0, which any table has a row for."""
    name, shape, dtype = item.name, guess.shapes[item.name], np.dtype(item.dtype)
    random = np.random.default_rng(list(model.inputs).index(name))
    past = guess.length_in_role("past") or 0
    if is_named(name, "use_(cache|past)"):
        return _filled(past > 0)
    if is_named(name, "mask"):
        return _ZEROS if is_named(name, "padding") else _ONES
    if is_named(name, SAMPLE_RATE):
        return _filled(16000)
    if is_named(name, "position") and shape and "int" in dtype.name:
        return Recipe(f"positions from {past}", lambda: np.arange(past, past + shape[-1]))
    if is_named(name, _LENGTHS) and "int" in dtype.name:
        owner = next((x for x in model.inputs if x != name and name.startswith(x)), None)
        if (length := guess.length_in_role(*_ALONG_TIME, first=owner)) is not None:
            return _filled(length, f"the length, {length}")
    if is_named(name, "(im|orig).*(shape|size)") and (side := guess.length_in_role("side")):
        return _filled(side, f"the image's side, {side}")
    if is_named(name, rf"{CACHE}|{STATE}|token_type|segment|^sid$|speaker_?id"):
        return _ZEROS
    if (rows := model.table_rows.get(name, 0)) > 1 and dtype.itemsize > 1 and not is_cautious:
        rows = min(rows, 2 ** (11 if dtype.itemsize == 2 else 24))  # Exact in any such dtype.
        return Recipe(f"random ids from 1 to {rows - 1}", lambda: random.integers(1, rows, shape))
    if dtype == np.uint8 and len(shape) > 2:
        return Recipe("random bytes", lambda: random.integers(0, 256, shape, np.uint8))
    if rows or not is_named(dtype.name, "float|complex"):
        return _ZEROS if is_cautious else _ONES
    if name == "scales" and shape == (3,):  # Piper's: of noise, of durations, and of their noise.
        return _filled([0, 1, 0], "[0, 1, 0], for no noise")
    if is_named(name, "speed|scale|temperature|penalty"):
        return _ONES
    if is_named(name, f"{AUDIO}|style|embed") or {"samples", "chunk"} & {*guess.roles[name]}:
        return Recipe("normal noise of 0.1", lambda: random.standard_normal(shape, "f4") / 10)
    return Recipe("random from 0 to 1", lambda: random.random(shape, "f4"))
