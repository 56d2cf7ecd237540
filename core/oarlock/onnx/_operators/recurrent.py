"""RNN, GRU and LSTM. The usual cells are one `recurrence`, and the others a loop."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, Literal, NamedTuple, TypeAlias

import oarlock as ol
from oarlock._declare.shapes import may_equal
from oarlock._native import Tensor
from oarlock._ops.nn.recurrence import recurrence
from oarlock.nn import functional as F
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._operators.indexing import reverse_sequence
from oarlock.onnx._operators.loops import counted, scan
from oarlock.onnx._registry import built_in, forwarding_to

_Function: TypeAlias = Callable[[Tensor], Tensor]
_Direction: TypeAlias = Literal["forward", "reverse", "bidirectional"]

# Each activation, and the defaults for the alpha and the beta that it takes.
ACTIVATIONS: dict[str, tuple[Callable[..., Tensor], tuple[float, ...]]] = {
    "relu": (F.relu, ()),
    "tanh": (ol.tanh, ()),
    "sigmoid": (ol.sigmoid, ()),
    "softsign": (F.softsign, ()),
    "softplus": (F.softplus, ()),
    "elu": (F.elu, (1.0,)),
    "leakyrelu": (F.leaky_relu, (0.01,)),
    "thresholdedrelu": (F.thresholded_relu, (1.0,)),
    "hardsigmoid": (F.hardsigmoid, (0.2, 0.5)),
    "affine": (lambda x, alpha, beta: x * alpha + beta, (1.0, 0.0)),
    "scaledtanh": (lambda x, alpha, beta: ol.tanh(x * beta) * alpha, (1.0, 1.0)),
}


class _Cell(NamedTuple):
    """One direction's weights and activations, with the gates in ONNX's order."""

    of_input: Tensor
    of_state: Tensor
    input_bias: Tensor
    state_bias: Tensor
    names: list[str]  # Of the activations, or nothing if they are clipped.
    functions: list[_Function]


# It takes a cell, inputs (steps, batch, features), the first state (parts, batch, width), and the
# number of the direction. It gives every state, as `recurrence` does.
_Run: TypeAlias = Callable[[_Cell, Tensor, Tensor, int], Tensor]


def _activation(name: str, given: Sequence[Iterator[float]], clip: float | None) -> _Function:
    if name not in ACTIVATIONS:
        raise ValueError(f"the activation {name!r} is not supported")
    function, defaults = ACTIVATIONS[name]
    settings = [next(items, default) for items, default in zip(given, defaults, strict=False)]
    return lambda x: function(x if clip is None else ol.clip(x, -clip, clip), *settings)


def _fused(cell: _Cell, x: Tensor, start: Tensor, kind: Any, order: Sequence[int]) -> Tensor:
    """`order` has, for each of our gates, its place among ONNX's."""

    def reordered(weight: Tensor) -> Tensor:
        gates = ol.split(weight, len(order))
        return ol.concat([gates[place] for place in order])

    of_input, of_state, input_bias, state_bias = map(reordered, cell[:4])
    return recurrence(F.linear(x, of_input.mT, input_bias), start, of_state, state_bias, kind)


def _stepped(cell: _Cell, x: Tensor, start: Tensor, step: Callable[..., list[Tensor]]) -> Tensor:
    """`step` takes a projected input and the parts of the state, and gives the next parts."""
    projected = F.linear(x, cell.of_input.mT, cell.input_bias)

    def advance(number: Tensor, state: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        parts = step(ol.take(projected, number, 0), *state)
        return parts, [ol.stack(parts)]

    forms = [(start.shape, start.dtype)]
    _, (states,) = scan(counted(x.shape[0]), advance, ol.unstack(start), lambda: forms)  # type: ignore[arg-type, return-value]
    states = ol.reshape(states, [x.shape[0], *start.shape])
    return ol.moveaxis(ol.concat([start[None], states]), 0, 1)


def _layer(
    run: _Run,
    usual: list[str],
    x: Tensor,
    weights: tuple[Tensor, Tensor, Tensor | None],
    counts: Tensor | None,
    initial: Sequence[Tensor | None],
    *,
    activation_alpha: Sequence[float] = (),
    activation_beta: Sequence[float] = (),
    activations: Sequence[str] = (),
    clip: float | None = None,
    direction: _Direction = "forward",
    hidden_size: int | None = None,
    layout: Flag = 0,
) -> tuple[Tensor, ...]:
    """Return the hidden state of each step, and each part of the last state."""
    of_input, of_state, bias = weights
    sides, width = 1 + (direction == "bidirectional"), of_state.shape[2]
    if not may_equal([of_state.shape[0], width], [sides, hidden_size or width]):
        raise ValueError(f"R of shape {of_state.shape} does not fit direction and hidden_size")
    if layout:
        x, initial = (
            ol.moveaxis(x, 0, 1),
            [p if p is None else ol.moveaxis(p, 0, 1) for p in initial],
        )
    _, batch, _ = x.shape
    parts = [ol.zeros([sides, batch, width], x.dtype) if p is None else p for p in initial]
    bias = ol.zeros([sides, 2 * of_state.shape[1]], x.dtype) if bias is None else bias
    names = [name.lower() for name in activations] or usual * sides
    given = iter(activation_alpha), iter(activation_beta)
    clips = [clip, clip, None][: len(usual)] * 2  # An LSTM's memory is not clipped.
    functions = [_activation(name, given, own) for name, own in zip(names, clips, strict=False)]
    hidden, last = [], []
    for side in range(sides):
        own = slice(side * len(usual), (side + 1) * len(usual))
        input_bias, state_bias = ol.split(bias[side], 2)
        own_names = names[own] if clip is None else []
        cell = _Cell(
            of_input[side], of_state[side], input_bias, state_bias, own_names, functions[own]
        )
        is_reversed = side == 1 or direction == "reverse"
        states = run(
            cell,
            _reversed(x, counts) if is_reversed else x,
            ol.stack([p[side] for p in parts]),
            side,
        )
        shown, final = _within_counts(states, counts)
        hidden.append(_reversed(shown, counts) if is_reversed else shown)
        last.append(final)
    y, finals = ol.stack(hidden, 1), ol.stack(last, 2 if layout else 1)
    return ol.moveaxis(y, 2, 0) if layout else y, *ol.unstack(finals)


def _reversed(x: Tensor, counts: Tensor | None) -> Tensor:
    return ol.flip(x, 0) if counts is None else reverse_sequence(x, counts)


def _within_counts(states: Tensor, counts: Tensor | None) -> tuple[Tensor, Tensor]:
    """Return the hidden states, with zeros after each sequence's end, and the state at that end."""
    hidden = states[0, 1:]
    if counts is None:
        return hidden, states[:, -1]
    ends = in_dtype(counts, ol.int64)[:, None]
    last = ol.take_along_axis(states, ends[None, None], 1)[:, 0]
    is_inside = ol.arange(hidden.shape[0])[:, None, None] < ends
    return ol.where(is_inside, hidden, 0), ol.where(ends > 0, last, 0)


@built_in("RNN")
@forwarding_to(_layer)
def rnn(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    **shared: Any,
) -> tuple[Tensor, ...]:
    def run(cell: _Cell, x: Tensor, start: Tensor, side: int) -> Tensor:
        if cell.names in (["tanh"], ["relu"]):
            return _fused(cell, x, start, cell.names[0], [0])

        def step(given: Tensor, h: Tensor) -> list[Tensor]:
            return [cell.functions[0](given + F.linear(h, cell.of_state.mT, cell.state_bias))]

        return _stepped(cell, x, start, step)

    return _layer(run, ["tanh"], x, (w, r, b), sequence_lens, [initial_h], **shared)


@built_in("GRU")
@forwarding_to(_layer)
def gru(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    *,
    linear_before_reset: Flag = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    usual = ["sigmoid", "tanh"]

    def run(cell: _Cell, x: Tensor, start: Tensor, side: int) -> Tensor:
        if linear_before_reset and cell.names == usual:
            return _fused(cell, x, start, "gru", [1, 0, 2])
        (gate, squash), cut = cell.functions, 2 * start.shape[2]

        def projected(h: Tensor, rows: slice) -> Tensor:
            return F.linear(h, cell.of_state[rows].mT, cell.state_bias[rows])

        def step(given: Tensor, h: Tensor) -> list[Tensor]:
            kept, reset = ol.split(gate(given[:, :cut] + projected(h, slice(cut))), 2, 1)
            rest = slice(cut, None)
            held = reset * projected(h, rest) if linear_before_reset else projected(reset * h, rest)
            return [(1 - kept) * squash(given[:, cut:] + held) + kept * h]

        return _stepped(cell, x, start, step)

    return _layer(run, usual, x, (w, r, b), sequence_lens, [initial_h], **shared)


@built_in("LSTM")
@forwarding_to(_layer)
def lstm(
    x: Tensor,
    w: Tensor,
    r: Tensor,
    b: Tensor | None = None,
    sequence_lens: Tensor | None = None,
    initial_h: Tensor | None = None,
    initial_c: Tensor | None = None,
    peepholes: Tensor | None = None,
    *,
    input_forget: Flag = 0,
    **shared: Any,
) -> tuple[Tensor, ...]:
    usual = ["sigmoid", "tanh", "tanh"]

    def run(cell: _Cell, x: Tensor, start: Tensor, side: int) -> Tensor:
        if peepholes is None and not input_forget and cell.names == usual:
            return _fused(cell, x, start, "lstm", [0, 2, 3, 1])
        gate, squash, shown = cell.functions
        peeps: Any = [0, 0, 0] if peepholes is None else ol.split(peepholes[side], 3)

        def step(given: Tensor, h: Tensor, c: Tensor) -> list[Tensor]:
            sums = ol.split(given + F.linear(h, cell.of_state.mT, cell.state_bias), 4, 1)
            admitted = gate(sums[0] + peeps[0] * c)
            kept = 1 - admitted if input_forget else gate(sums[2] + peeps[2] * c)
            c = kept * c + admitted * squash(sums[3])
            return [gate(sums[1] + peeps[1] * c) * shown(c), c]

        return _stepped(cell, x, start, step)

    return _layer(run, usual, x, (w, r, b), sequence_lens, [initial_h, initial_c], **shared)
