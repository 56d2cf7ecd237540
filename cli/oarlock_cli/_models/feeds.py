"""Finding inputs that a model accepts."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, Generic, TypeVar

import click
import numpy as np

from oarlock_cli._models.description import Declared, Description
from oarlock_cli._models.given import Given, read_given
from oarlock_cli._models.lengths import Guess, guesses
from oarlock_cli._models.options import Request
from oarlock_cli._models.values import recipe_for
from oarlock_cli._samples import Shape
from oarlock_cli._terminal import format_shape, one_line, print_table

_MOST_ATTEMPTS = 40
_MOST_BYTES = 2**30  # Of made-up inputs whose lengths the file alone chose.
_REFUSALS = (ValueError, TypeError, IndexError, ArithmeticError)
_Outputs = TypeVar("_Outputs")


@dataclass(frozen=True)
class Input:
    """One entry of `inputs` in the JSON. docs/cli.md describes the fields."""

    name: str
    declared: str
    dtype: str
    shape: Shape | None
    made_up: bool
    source: str


@dataclass(frozen=True)
class Accepted(Generic[_Outputs]):
    inputs: tuple[Input, ...]
    feed: dict[str, Any]
    outputs: _Outputs


def accepted(
    request: Request, model: Description, run: Callable[[dict[str, Any]], _Outputs]
) -> Accepted[_Outputs]:
    """Call `run` on what was given and on one guess at the rest after another, until one works."""
    given = read_given(request, model)
    refused: dict[tuple[Input, ...], Exception] = {}
    for guess, is_cautious in itertools.product(guesses(model, given), (False, True)):
        if len(refused) == _MOST_ATTEMPTS:
            break
        inputs, makers = _planned(model, given, guess, is_cautious)
        if inputs in refused:
            continue
        size = sum(_bytes_of(item, model) for item in inputs if item.made_up)
        if size > _MOST_BYTES and not (request.shapes or request.lengths or request.inputs):
            if refused:
                continue
            raise ValueError(
                f"made-up inputs for {request.path} would take {size >> 20} MiB, over the limit of "
                f"{_MOST_BYTES >> 20}: give them with --input, or their shapes with --shape"
            )
        try:
            feed = {name: make() for name, make in makers.items()}
            return Accepted(inputs, feed, run(feed))
        except _REFUSALS as error:
            refused[inputs] = error.with_traceback(None)
    inputs, first = next(iter(refused.items()))
    if not any(item.made_up for item in inputs):
        raise ValueError(f"{request.path} cannot run on these inputs: {first}")
    tried = "".join(f"\n  {', '.join(_cells(item))}" for item in inputs)
    others = f", nor on {len(refused) - 1} other guesses" * (len(refused) > 1)
    raise ValueError(
        f"{request.path} cannot run on these inputs{others}: {first}{tried}\n"
        "Give what it needs with --input, --shape or --length."
    )


def _bytes_of(item: Input, model: Description) -> int:
    itemsize = np.dtype(model.inputs[item.name].dtype).itemsize
    return 0 if item.shape is None else math.prod(item.shape) * itemsize


def _planned(
    model: Description, given: Given, guess: Guess, is_cautious: bool
) -> tuple[tuple[Input, ...], dict[str, Callable[[], Any]]]:
    """Describe a feed, and return what makes each of its values."""
    inputs, makers = [], {}

    def add(item: Declared, shape: Shape | None, source: str, make: Callable[[], Any]) -> None:
        is_made_up = item.name not in given.arrays
        inputs.append(Input(item.name, str(item), str(item.dtype), shape, is_made_up, source))
        if shape is not None:  # A sequence holds the one tensor.
            makers[item.name] = (lambda: [make()]) if "sequence" in item.containers else make

    for name, item in (model.inputs | model.replaceable).items():
        if name in given.arrays:
            add(item, given.shapes[name], given.sources[name], partial(given.arrays.get, name))
        elif "optional" in item.containers and name not in given.shapes:
            add(item, None, "left out", list)
        elif name in model.inputs:
            recipe = recipe_for(item, model, guess, is_cautious)
            add(item, guess.shapes[name], recipe.words, partial(recipe.array, item, guess))
    return tuple(inputs), makers


def _cells(item: Input) -> list[str]:
    shape = "-" if item.shape is None else format_shape(item.shape)
    return [
        one_line(item.name),
        one_line(item.declared),
        shape,
        "made up: " * item.made_up + item.source,
    ]


def print_inputs(inputs: tuple[Input, ...]) -> None:
    if inputs:
        print_table(["input", "declared", "shape", "values"], map(_cells, inputs), text_columns=4)
        click.echo()
