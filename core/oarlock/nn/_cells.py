"""Recurrent cells, which take one step."""

import math
from collections.abc import Sequence
from typing import Any

from oarlock._base.arguments import checked_count, require_choice
from oarlock._base.dtypes import DTypeLike
from oarlock._base.nested import leaves
from oarlock._native import Tensor
from oarlock._ops.creation.filled import full
from oarlock._ops.nn.recurrence import GATES, Cell, next_state
from oarlock._recording.variable import Variable
from oarlock._static.initializers import Uniform
from oarlock.nn import functional as F
from oarlock.nn._layer import Layer
from oarlock.nn._parameters import AttrLike, required

TENSORS = (Tensor, Variable)


class RNNCellBase(Layer):
    """A subclass has `forward(inputs, states)`, which gives the output and the next states.

    Its `state_shape` is the shape of a state without the batch, or a tuple of such shapes.
    """

    def get_initial_states(
        self,
        batch_ref: Any,
        shape: Sequence[Any] | None = None,
        dtype: DTypeLike | None = None,
        init_value: float = 0.0,
        batch_dim_idx: int = 0,
    ) -> Any:
        """Return states full of `init_value`, for the batch of `batch_ref`, and like it."""
        like = leaves(batch_ref, TENSORS)[0]
        dtype = dtype or (like.dtype if like.dtype.kind == "float" else self._dtype)

        def filled(lengths: Any) -> Any:
            if any(isinstance(item, list | tuple) for item in lengths):
                return type(lengths)(map(filled, lengths))
            own = lengths[1:] if lengths[0] == -1 else lengths
            return full((like.shape[batch_dim_idx], *own), init_value, dtype, device=like.place)

        return filled(self.state_shape if shape is None else shape)


class BuiltInCell(RNNCellBase):
    def _create(
        self,
        cell: Cell,
        input_size: int,
        hidden_size: int,
        attrs: Sequence[AttrLike],
        proj_size: int = 0,
    ) -> None:
        caller = type(self).__name__
        self._cell = cell
        self.input_size = checked_count(caller, "input_size", input_size)
        self.hidden_size = checked_count(caller, "hidden_size", hidden_size)
        self.proj_size = checked_count(caller, "proj_size", proj_size, 0)
        if proj_size >= hidden_size:
            raise ValueError(f"{caller}: proj_size must be below {hidden_size}, got {proj_size}")
        rows, bound = GATES[cell] * hidden_size, 1 / math.sqrt(hidden_size)

        def created(shape: list[int], attr: AttrLike) -> Any:
            attr = attr if len(shape) == 1 else required(caller, attr)
            return self.create_parameter(shape, attr, None, len(shape) == 1, Uniform(-bound, bound))

        self.weight_ih = created([rows, input_size], attrs[0])
        self.weight_hh = created([rows, proj_size or hidden_size], attrs[1])
        self.bias_ih, self.bias_hh = created([rows], attrs[2]), created([rows], attrs[3])
        if proj_size:
            self.weight_ho = created([hidden_size, proj_size], attrs[1])

    @property
    def state_shape(self) -> tuple[Any, ...]:
        hidden = (self.proj_size or self.hidden_size,)
        return (hidden, (self.hidden_size,)) if self._cell == "lstm" else hidden

    def forward(self, inputs: Tensor, states: Any = None) -> tuple[Tensor, Any]:
        """Return the hidden state, and the next `states`. By default they start at zero."""
        parts = self._parts(self.get_initial_states(inputs) if states is None else states)
        of_input = F.linear(inputs, self.weight_ih.mT, self.bias_ih)
        of_state = F.linear(parts[0], self.weight_hh.mT, self.bias_hh)
        parts = next_state(self._cell, of_input, of_state, parts)
        if self.proj_size:
            parts[0] = parts[0] @ self.weight_ho
        return parts[0], self._joined(parts)

    def extra_repr(self) -> str:
        return f"{self.input_size}, {self.hidden_size}"

    def _parts(self, states: Any) -> list[Tensor]:
        parts, count = leaves(states, TENSORS), 1 + (self._cell == "lstm")
        if len(parts) != count:
            wanted = "a pair of tensors" if count == 2 else "one tensor"
            raise ValueError(f"{type(self).__name__}: states must be {wanted}, got {len(parts)}")
        return parts

    def _joined(self, parts: Sequence[Tensor]) -> Any:
        return tuple(parts) if self._cell == "lstm" else parts[0]


class SimpleRNNCell(BuiltInCell):
    """`activation(inputs @ weight_ih.T + bias_ih + h @ weight_hh.T + bias_hh)`."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        activation: str = "tanh",
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        require_choice("SimpleRNNCell", "activation", activation, "tanh", "relu")
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._create("tanh" if activation == "tanh" else "relu", input_size, hidden_size, attrs)


class LSTMCell(BuiltInCell):
    """Its states are `(h, c)`. The weights' rows are the input, forget, cell and output gates.

    With `proj_size`, `h` is multiplied by `weight_ho`, and has that width.
    """

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        proj_size: int = 0,
        name: str | None = None,
    ) -> None:
        super().__init__()
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._create("lstm", input_size, hidden_size, attrs, proj_size)


class GRUCell(BuiltInCell):
    """The weights' rows are the reset gate, the update gate and the candidate."""

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        weight_ih_attr: AttrLike = None,
        weight_hh_attr: AttrLike = None,
        bias_ih_attr: AttrLike = None,
        bias_hh_attr: AttrLike = None,
        name: str | None = None,
    ) -> None:
        super().__init__()
        attrs = weight_ih_attr, weight_hh_attr, bias_ih_attr, bias_hh_attr
        self._create("gru", input_size, hidden_size, attrs)
