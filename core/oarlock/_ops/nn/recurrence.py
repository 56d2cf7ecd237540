"""The sequential part of a recurrent layer, and of its gradient.

What does not depend on the step before is left to `linear` and `matmul`, over all steps at once.
"""

from collections.abc import Iterable
from typing import Literal, NamedTuple, TypeAlias

from oarlock._declare import accuracy
from oarlock._declare import dtype_rules as rules
from oarlock._declare.catalog import op
from oarlock._declare.dtype_rules import Result
from oarlock._declare.samples import Inputs, Sample, Shape, call
from oarlock._declare.shapes import may_equal, require_shape
from oarlock._native import UNKNOWN, Tensor
from oarlock._ops.creation.filled import zeros
from oarlock._ops.elementwise.conversion import at_least_float32, in_float32
from oarlock._ops.indexing.gathering import concat
from oarlock._ops.nn.basic import linear, relu
from oarlock._ops.shape.arrangement import stack

Cell: TypeAlias = Literal["lstm", "gru", "tanh", "relu"]
GATES: dict[Cell, int] = {"tanh": 1, "relu": 1, "gru": 3, "lstm": 4}


def _gates(x: Tensor, count: int) -> tuple[Tensor, ...]:
    return x.reshape([*x.shape[:-1], count, x.shape[-1] // count]).unstack(-2)


def _lstm_gates(sums: Tensor) -> tuple[Tensor, ...]:
    admitted, kept, new, shown = _gates(sums, 4)
    return admitted.sigmoid(), kept.sigmoid(), new.tanh(), shown.sigmoid()


def _gru_gates(of_input: Tensor, of_state: Tensor) -> tuple[Tensor, ...]:
    given, held = _gates(of_input, 3), _gates(of_state, 3)
    reset, kept = (given[0] + held[0]).sigmoid(), (given[1] + held[1]).sigmoid()
    return reset, kept, (given[2] + reset * held[2]).tanh(), held[2]


def next_state(
    cell: Cell, of_input: Tensor, of_state: Tensor, state: Iterable[Tensor]
) -> list[Tensor]:
    """Return the hidden state, and an LSTM's memory, from the projections of a step's operands."""
    *_, last = state
    if cell == "lstm":
        admitted, kept, new, shown = _lstm_gates(of_input + of_state)
        memory = kept * last + admitted * new
        return [shown * memory.tanh(), memory]
    if cell == "gru":
        _, kept, new, _ = _gru_gates(of_input, of_state)
        return [(last - new) * kept + new]
    return [(of_input + of_state).tanh() if cell == "tanh" else relu(of_input + of_state)]


def _states_shape(
    x: Shape, start: Shape, weight: Shape, bias: Shape | None, *, cell: Cell
) -> Shape:
    gates, parts = GATES[cell], 1 + (cell == "lstm")
    width = start[-1] * gates if start and start[-1] >= 0 else -1
    fits = len(x) == len(start) == 3 and may_equal(start[:2], (parts, x[1]))
    if not (fits and may_equal((x[2], *weight), (width, width, start[2]))):
        raise ValueError(
            f"recurrence: for {cell!r}, x, start and weight must have shapes "
            f"(steps, batch, {gates} * width), ({parts}, batch, width) and "
            f"({gates} * width, width), got {x}, {start} and {weight}"
        )
    require_shape("recurrence", "bias", bias, weight[:1])
    return parts, x[0] + 1 if x[0] >= 0 else UNKNOWN, max(x[1], start[1]), max(start[2], weight[1])


def _samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    if len(shape) != 2:
        return
    batch, width, make = shape[0], min(shape[1], 256), make._ordinary()
    bound = 1 / max(width, 1) ** 0.5
    for cell, gates in GATES.items():
        x = make.within((3, batch, gates * width), -2, 2)
        start = make.within((1 + (cell == "lstm"), batch, width), -1, 1)
        bias = None if cell == "relu" else make.within((gates * width,), -1, 1)
        yield call(x, start, make.within((gates * width, width), -bound, bound), bias, cell)


def _states(x: Tensor, start: Tensor, weight: Tensor, bias: Tensor | None, *, cell: Cell) -> Tensor:
    states = [list(start)]
    for step in x:
        states.append(next_state(cell, step, linear(states[-1][0], weight.mT, bias), states[-1]))
    return stack([stack(part) for part in zip(*states, strict=True)])


class RecurrenceGradients(NamedTuple):
    sums_grad: Tensor
    start_grad: Tensor


def _gradients_shape(
    dy: Shape, x: Shape, projected: Shape, states: Shape, weight: Shape, *, cell: Cell
) -> tuple[Shape, Shape]:
    start: Shape = (states[0], *states[2:]) if len(states) == 4 else ()
    wanted = _states_shape(x, start, weight, None, cell=cell)
    for name, shape, right in (
        ("dy", dy, wanted),
        ("states", states, wanted),
        ("projected", projected, x),
    ):
        require_shape("recurrence_grad", name, shape, right)
    width = x[2] if cell != "gru" else 4 * start[2] if start[2] >= 0 else UNKNOWN
    return (*x[:2], width), start


def _gradients_samples(make: Inputs, shape: Shape) -> Iterable[Sample]:
    for (x, start, weight, _, cell), _ in _samples(make, shape):
        whole = (start.shape[0], x.shape[0] + 1, *start.shape[1:])
        dy, projected, states = (
            make._ordinary().within(item, -1, 1) for item in (whole, x.shape, whole)
        )
        yield call(dy, x, projected, states, weight, cell)


def _step_back(
    cell: Cell, grad: Tensor, of_input: Tensor, of_state: Tensor, before: Tensor, after: Tensor
) -> tuple[list[Tensor], list[Tensor]]:
    """Return the gradients of the gates' sums, and what reaches the last state by no product."""
    to_hidden, nothing = grad[0], zeros(grad.shape[1:], grad.dtype)
    if cell == "lstm":
        admitted, kept, new, shown = _lstm_gates(of_input + of_state)
        squashed = after[1].tanh()
        to_memory = grad[1] + to_hidden * shown * (1 - squashed * squashed)
        return [
            to_memory * new * admitted * (1 - admitted),
            to_memory * before[1] * kept * (1 - kept),
            to_memory * admitted * (1 - new * new),
            to_hidden * squashed * shown * (1 - shown),
        ], [nothing, to_memory * kept]
    if cell == "gru":
        reset, kept, new, held = _gru_gates(of_input, of_state)
        to_new = to_hidden * (1 - kept) * (1 - new * new)
        to_kept = to_hidden * (before[0] - new) * kept * (1 - kept)
        return [to_new * held * reset * (1 - reset), to_kept, to_new * reset, to_new], [
            to_hidden * kept
        ]
    if cell == "tanh":
        return [to_hidden * (1 - after[0] * after[0])], [nothing]
    return [(after[0] > 0).where(to_hidden, 0)], [nothing]


def _gradients(
    dy: Tensor, x: Tensor, projected: Tensor, states: Tensor, weight: Tensor, *, cell: Cell
) -> tuple[Tensor, Tensor]:
    dtype = dy.dtype
    dy, x, projected, states, weight = map(at_least_float32, (dy, x, projected, states, weight))
    width = x.shape[2] + (cell == "gru") * dy.shape[3]
    grad, found = dy[:, -1], [zeros((0, x.shape[1], width), dy.dtype)]
    for step in reversed(range(len(x))):
        sums, (hidden, *others) = _step_back(
            cell, grad, x[step], projected[step], states[:, step], states[:, step + 1]
        )
        found.append(concat(sums, -1)[None])
        grad = dy[:, step] + stack([hidden + concat(sums[: GATES[cell]], -1) @ weight, *others])
    return concat(found[::-1]).astype(dtype, copy=False), grad.astype(dtype)


@op(
    rules.FLOAT.giving(Result.SAME, Result.SAME),
    _gradients_shape,
    _gradients_samples,
    decomposition=_gradients,
    fused=True,
    costly=True,
    method=False,
    accuracy=accuracy.normwise(),
)
def recurrence_grad(
    dy: Tensor, x: Tensor, projected: Tensor, states: Tensor, weight: Tensor, cell: Cell
) -> RecurrenceGradients:
    """Return the gradients of `recurrence` for its gates' sums and for `start`.

    `states` is its result, `dy` the gradient of that, and `projected` is `states[0, :-1] @
    weight.T + bias`. For "gru" the first result has four parts: the gradients of the three of
    `projected`, and that of the last of `x`. The other two of `x` are as those of `projected`.

    >>> x, states = ol.ones([2, 1, 1]), ol.asarray([1.0, 3, 7]).reshape(1, 3, 1, 1)
    >>> dy, weight = ol.ones_like(states), ol.asarray([[2.0]])
    >>> found = recurrence_grad(dy, x, 2 * states[0, :-1], states, weight, "relu")
    >>> found.sums_grad.flatten().tolist(), found.start_grad.item()
    ([3.0, 1.0], 7.0)
    """


def _shared_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, bias: Tensor | None, out: Tensor, cell: Cell
) -> RecurrenceGradients:
    projected = linear(out[0, :-1], weight.mT, bias) if GATES[cell] > 1 else x  # Or else unused.
    return recurrence_grad(grad, x, projected, out, weight, cell)


def _input_gradient(grad: Tensor, shared: RecurrenceGradients, cell: Cell) -> Tensor:
    sums, width = shared.sums_grad, grad.shape[-1]
    return concat([sums[..., : 2 * width], sums[..., 3 * width :]], -1) if cell == "gru" else sums


def _projected_gradient(grad: Tensor, shared: RecurrenceGradients, cell: Cell) -> Tensor:
    return shared.sums_grad.flatten(0, 1)[:, : GATES[cell] * grad.shape[-1]]


@op(
    rules.FLOAT,
    _states_shape,
    _samples,
    usual_shape="states",
    decomposition=in_float32(_states),
    fused=True,
    costly=True,
    method=False,
    gradient={
        "shared": _shared_gradients,
        "x": _input_gradient,
        "start": lambda grad, shared: shared.start_grad,
        "weight": lambda grad, shared, out, cell: (
            _projected_gradient(grad, shared, cell).mT @ out[0, :-1].flatten(0, 1)
        ),
        "bias": _projected_gradient,
    },
    accuracy=accuracy.normwise(),
)
def recurrence(x: Tensor, start: Tensor, weight: Tensor, bias: Tensor | None, cell: Cell) -> Tensor:
    """Return `start` and the state after each step, as `(parts, steps + 1, batch, width)`.

    A state's parts are the hidden state `h` and, for "lstm", the memory `c`. Each step has its
    projected input `a` from `x`, of shape `(steps, batch, gates * width)`, and `b = h @ weight.T +
    bias`. With `s = a + b`, all split by gate:

        "lstm"  c = sigmoid(s[1]) * c + sigmoid(s[0]) * tanh(s[2]);  h = sigmoid(s[3]) * tanh(c)
        "gru"   n = tanh(a[2] + sigmoid(s[0]) * b[2]);  h = n + sigmoid(s[1]) * (h - n)
        "tanh", "relu"  h is that function of s

    >>> x, start, weight = ol.ones([2, 1, 1]), ol.ones([1, 1, 1]), ol.asarray([[2.0]])
    >>> recurrence(x, start, weight, None, "relu").flatten().tolist()
    [1.0, 3.0, 7.0]
    """
