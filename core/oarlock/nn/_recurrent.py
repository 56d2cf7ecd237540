"""Layers that take a cell through whole sequences."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from oarlock._base.arguments import checked_count, checked_number, require_choice
from oarlock._base.nested import leaves, mapped
from oarlock._declare.shapes import is_known_as, is_open
from oarlock._native import Tensor
from oarlock._ops.creation.assignment import to_tensor
from oarlock._ops.creation.filled import arange, full, zeros
from oarlock._ops.indexing.gathering import concat, take, take_along_axis
from oarlock._ops.nn.recurrence import recurrence
from oarlock._ops.shape.arrangement import stack
from oarlock._ops.shape.lengths import with_shape
from oarlock._ops.shape.queries import is_tensor
from oarlock._static.control_flow import while_loop
from oarlock.nn import functional as F
from oarlock.nn._cells import TENSORS, BuiltInCell, GRUCell, LSTMCell, SimpleRNNCell
from oarlock.nn._containers import LayerList
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike


def _each(function: Callable[..., Any], first: Any, *others: Any) -> Any:
    """Apply a function to the tensors at each position of several nests of one form."""
    results = map(function, *(leaves(nest, TENSORS) for nest in (first, *others)))
    return mapped(first, TENSORS, lambda _: next(results))


def _padded_like(x: Tensor, other: Tensor) -> Tensor:
    return x[(..., *[None] * (other.ndim - x.ndim))]


def _swapped(x: Tensor) -> Tensor:
    return x.moveaxis(0, 1)


class _Timeline:
    """Puts the steps of each sequence in the order in which a cell takes them, and back.

    Those beyond its length come last, as zeros.
    """

    def __init__(self, x: Tensor, lengths: Any, is_reverse: bool) -> None:
        self.lengths, self._is_reverse = lengths, is_reverse
        if lengths is None:
            return
        lengths = lengths if is_tensor(lengths) else to_tensor(lengths)
        if lengths.dtype.kind not in ("int", "uint"):
            raise TypeError(f"RNN: sequence_length must hold integers, got {lengths.dtype.name}")
        lengths = with_shape("RNN", "sequence_length", lengths, x.shape[1:2])
        self.lengths = lengths.astype("int64", device=x.place).maximum(0).minimum(x.shape[0])
        self._steps = arange(x.shape[0], device=x.place)[:, None]
        self.is_real = self._steps < self.lengths

    def arranged(self, x: Tensor) -> Tensor:
        if self.lengths is None:
            return x.flip(0) if self._is_reverse else x
        if self._is_reverse:
            sources = self.is_real.where(self.lengths - 1 - self._steps, self._steps)
            x = take(x.flatten(0, 1), sources * x.shape[1] + arange(x.shape[1], device=x.place), 0)
        return _padded_like(self.is_real, x).where(x, zeros((), x.dtype, device=x.place))


def _in_one_op(cell: BuiltInCell, x: Tensor, states: Any, timeline: _Timeline) -> tuple[Any, Any]:
    start, projected = stack(cell._parts(states)), F.linear(x, cell.weight_ih.mT, cell.bias_ih)
    every = recurrence(projected, start, cell.weight_hh, cell.bias_hh, cell._cell)
    if timeline.lengths is None:
        last = every[:, -1].clone()
    else:
        last = take_along_axis(every, timeline.lengths[None, None, :, None], 1)[:, 0]
    return every[0, 1:].reshape([*x.shape[:2], cell.hidden_size]), cell._joined(last.unstack())


def _step_by_step(cell: Callable[..., Any], x: Any, states: Any, timeline: _Timeline) -> Any:
    def advance(step: Any, before: Any) -> tuple[Any, Any]:
        output, after = cell(_each(lambda item: item[step], x), before)
        if timeline.lengths is not None and before is not None:
            is_real = timeline.is_real[step]
            after = _each(
                lambda new, old: _padded_like(is_real, new).where(new, old), after, before
            )
        return output, after

    first = leaves(x, TENSORS)[0]
    if is_known_as(count := first.shape[0], 0):
        raise ValueError("RNN: this cell needs at least one step, to show its outputs' shapes")
    output, states = advance(0, states)
    if not is_open(count):
        outputs = [output]
        for step in range(1, count):
            output, states = advance(step, states)
            outputs.append(output)
        return _each(lambda *items: stack(items), *outputs), states

    def body(step: Tensor, outputs: Any, before: Any) -> list[Any]:
        output, after = advance(step, before)
        for whole, part in zip(leaves(outputs, TENSORS), leaves(output, TENSORS), strict=True):
            whole[step] = part
        return [step + 1, outputs, after]

    room = _each(lambda item: item.broadcast_to([count, *item.shape]).clone(), output)
    start = [full((), 1, device=first.place), room, states]
    return while_loop(lambda step, *_: step < count, body, start)[1:]


def _run(
    cell: Any,
    is_reverse: bool,
    time_major: bool,
    inputs: Any,
    initial_states: Any,
    lengths: Any,
    kwargs: dict[str, Any],
) -> tuple[Any, Any]:
    is_built_in = type(cell) in (SimpleRNNCell, LSTMCell, GRUCell)
    tensors = leaves(inputs, TENSORS)
    if not tensors or any(x.ndim != 3 if is_built_in else x.ndim < 2 for x in tensors):
        got = [tuple(x.shape) for x in tensors] or type(inputs).__name__
        raise ValueError(f"RNN: inputs must have axes for batch, steps and width, got {got}")
    x = inputs if time_major else _each(_swapped, inputs)
    if initial_states is None and hasattr(cell, "get_initial_states"):
        initial_states = cell.get_initial_states(batch_ref=x, batch_dim_idx=1)
    timeline = _Timeline(leaves(x, TENSORS)[0], lengths, is_reverse)
    x = _each(timeline.arranged, x)
    if is_built_in and not (kwargs or cell.proj_size or cell._layer_hooks):
        outputs, states = _in_one_op(cell, x, initial_states, timeline)
    else:
        outputs, states = _step_by_step(partial(cell, **kwargs), x, initial_states, timeline)
    outputs = _each(timeline.arranged, outputs)
    return _each(lambda y: (y if time_major else _swapped(y)).clone(), outputs), states


class RNN(Layer):
    """Takes a cell through `(batch, steps, ...)`, or with `time_major` `(steps, batch, ...)`."""

    def __init__(self, cell: Layer, is_reverse: bool = False, time_major: bool = False) -> None:
        super().__init__()
        self.cell, self.is_reverse, self.time_major = cell, is_reverse, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        """Return the cell's outputs at each step, and its last states. It also gets `kwargs`.

        `sequence_length` has the number of steps of each sequence. The outputs beyond it are zeros.
        """
        given = inputs, initial_states, sequence_length, kwargs
        return _run(self.cell, self.is_reverse, self.time_major, *given)


class BiRNN(Layer):
    """As RNN in both directions, with the outputs side by side, and the states as a pair."""

    def __init__(self, cell_fw: Layer, cell_bw: Layer, time_major: bool = False) -> None:
        super().__init__()
        self.cell_fw, self.cell_bw, self.time_major = cell_fw, cell_bw, time_major

    def forward(
        self, inputs: Any, initial_states: Any = None, sequence_length: Any = None, **kwargs: Any
    ) -> tuple[Any, Any]:
        starts = (None, None) if initial_states is None else initial_states
        if not isinstance(starts, list | tuple) or len(starts) != 2:
            raise ValueError("BiRNN: initial_states must be a pair, with those of each direction")
        (ahead, last), (back, first) = (
            _run(cell, is_reverse, self.time_major, inputs, start, sequence_length, kwargs)
            for cell, is_reverse, start in zip(
                (self.cell_fw, self.cell_bw), (False, True), starts, strict=True
            )
        )
        return _each(lambda *pair: concat(pair, -1), ahead, back), (last, first)


class _Stack(LayerList):
    """Layers of one kind of cell. As in Paddle, each weight also has a name as in PyTorch."""

    def _create(
        self,
        cell: Callable[[int], BuiltInCell],
        input_size: int,
        num_layers: int,
        direction: str,
        time_major: bool,
        dropout: float,
    ) -> None:
        caller = type(self).__name__
        require_choice(caller, "direction", direction, "forward", "bidirect", "bidirectional")
        self.num_layers = checked_count(caller, "num_layers", num_layers)
        self.num_directions = 1 if direction == "forward" else 2
        self.dropout, self.time_major = checked_number(caller, "dropout", dropout, 0, 1), time_major
        self.input_size = width = input_size
        for depth in range(num_layers):
            cells = [cell(width) for _ in range(self.num_directions)]
            kind: Any = RNN if len(cells) == 1 else BiRNN
            self.append(kind(*cells, time_major=time_major))
            for suffix, item in zip(("", "_reverse"), cells, strict=False):
                for name, parameter in item.named_parameters():
                    self.add_parameter(f"{name}_l{depth}{suffix}", parameter)
            self.hidden_size = cells[0].hidden_size
            width = len(cells) * (cells[0].proj_size or self.hidden_size)

    def forward(
        self, inputs: Tensor, initial_states: Any = None, sequence_length: Any = None
    ) -> tuple[Tensor, Any]:
        """As RNN's. Each state has the shape `(num_layers * directions, batch, width)`."""
        count, last = self.num_layers * self.num_directions, []
        parts = leaves(initial_states, TENSORS)
        if any(part.ndim != 3 or part.shape[0] != count for part in parts):
            raise ValueError(
                f"{type(self).__name__}: each state must have shape ({count}, batch, width), "
                f"got {[tuple(part.shape) for part in parts]}"
            )
        starts = [[part[index] for part in parts] or None for index in range(count)]
        for depth, layer in enumerate(self):
            inputs = F.dropout(inputs, self.dropout, training=self.training) if depth else inputs
            if self.num_directions == 1:
                inputs, states = layer(inputs, _state(starts[depth]), sequence_length)
                last.append(states)
            else:
                pair = list(map(_state, starts[2 * depth : 2 * depth + 2]))
                inputs, states = layer(inputs, pair, sequence_length)
                last += states
        return inputs, _each(lambda *items: stack(items), *last)


def _state(parts: Sequence[Tensor] | None) -> Any:
    return parts and (parts[0] if len(parts) == 1 else tuple(parts))


class SimpleRNN(_Stack):
    """As LSTM, of SimpleRNNCell."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        rest = hidden_size, activation, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        layout = input_size, num_layers, direction, time_major, dropout
        self._create(lambda width: SimpleRNNCell(width, *rest), *layout)


class LSTM(_Stack):
    """`num_layers` of LSTMCell, with `dropout` between them. `direction` may be "bidirect"."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        rest = hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr, proj_size
        layout = input_size, num_layers, direction, time_major, dropout
        self._create(lambda width: LSTMCell(width, *rest), *layout)


class GRU(_Stack):
    """As LSTM, of GRUCell."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        direction: str = "forward",
        time_major: bool = False,
        dropout: float = 0.0,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        rest = hidden_size, weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        layout = input_size, num_layers, direction, time_major, dropout
        self._create(lambda width: GRUCell(width, *rest), *layout)
