"""The nodes that are not ops: inputs, constants, lengths, views, writes and control flow.

docs/model-format.md lists those that a saved program may hold.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from oarlock import _native
from oarlock._autograd.engine import grad
from oarlock._base.grad_mode import no_grad
from oarlock._base.places import current_place, kinds_without_int64
from oarlock._declare.catalog import OPERATORS, OPS, OpInfo
from oarlock._declare.shapes import may_equal
from oarlock._graph.ir import Effect, Intrinsic
from oarlock._interchange.arrays import copy_of
from oarlock._native import Tensor
from oarlock._ops.creation import assignment, filled, random
from oarlock._ops.nn.sequences import sequence_pool
from oarlock._ops.shape import queries
from oarlock._ops.shape.arrangement import stack

INTRINSICS: dict[str, Intrinsic] = {}


def declare(
    name: str,
    parameters: str,
    run: Callable[..., Any] | None,
    *,
    writes: str | None = None,
    blocks: str = "",
    effect: Effect = Effect.NONE,
    is_view: bool = False,
    is_pure: bool = False,
    computes: OpInfo | None = None,
) -> Intrinsic:
    """Declare an intrinsic. `parameters` and `blocks` are names, with spaces between."""
    if name in INTRINSICS or name in OPS:
        raise ValueError(f"{name!r} is declared twice")
    names, bodies = tuple(parameters.split()), tuple(blocks.split())
    INTRINSICS[name] = Intrinsic(
        name, names, run, writes, bodies, effect, is_view, is_pure or is_view, computes
    )
    return INTRINSICS[name]


# A program's inputs.
DATA = declare("data", "name shape dtype", None)
PARAMETER = declare("parameter", "name shape dtype", None)


def _fresh_copy(x: Tensor) -> Any:
    place = current_place()
    return assignment.assign(x) if x.place == place else assignment.moved(x, place)


CONSTANT = declare("constant", "x", _fresh_copy, is_pure=True)

# Lengths, and arithmetic on them. They are Python numbers, so they never touch a device.
_MOST_BITS = 4096  # Of a product, which a few nodes in a row could make fill the memory.


def _bounded(function: Callable[[Any, Any], Any], bits: Callable[[int, int], int]) -> Any:
    def compute(first: Any, second: Any) -> Any:
        if isinstance(first, int) and isinstance(second, int) and bits(first, second) > _MOST_BITS:
            raise OverflowError("a number that is computed from lengths is too large")
        return function(first, second)

    return compute


NUMBER_OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(operator, f"__{name}__")
        for name in "add sub truediv floordiv mod and or xor rshift lt le eq ne gt ge abs".split()
    },
    "mul": _bounded(operator.mul, lambda a, b: a.bit_length() + b.bit_length()),
    "pow": _bounded(operator.pow, lambda a, b: (a.bit_length() - 1) * b),
    "lshift": _bounded(operator.lshift, lambda a, b: a.bit_length() + b),
    "floor": math.floor,
    "ceil": math.ceil,
    "trunc": math.trunc,
    "round": round,
    "max": max,
}
LENGTH = declare("length", "x axis", _native.length, is_pure=True)
ARITHMETIC = declare(
    "arithmetic",
    "operator operands",
    lambda name, operands: NUMBER_OPERATORS[name](*operands),
    is_pure=True,
)
# The number in a 0-D tensor.
ITEM = declare("item", "x", operator.methodcaller("item"), is_pure=True)

# Numbers and lengths as tensors.
SCALAR = declare(
    "scalar",
    "value dtype",
    lambda value, dtype: _native.scalar(value, dtype, current_place()._device),
    is_pure=True,
)
SHAPE = declare("shape", "x", queries.shape, is_pure=True)
NUMEL = declare("numel", "x", queries.numel, is_pure=True)
RANGE = declare(
    "range",
    "start stop step dtype device",
    lambda start, stop, step, dtype, device: filled.arange(start, stop, step, dtype, device=device),
    is_pure=True,
)


def _draw() -> list[Any]:
    """They stay Python's ints if they may be for a device that cannot hold them."""
    numbers = random.next_draw()
    return [item if kinds_without_int64 else copy_of("draw", item, None, None) for item in numbers]


SEED = declare("seed", "state", random.set_rng_state, effect=Effect.ALWAYS)
DRAW = declare("draw", "", _draw, effect=Effect.DRAWS)
SEQUENCE_POOL = declare("sequence_pool", "x pool_type pad_value", sequence_pool)

# Views and writes.
GETITEM = declare("getitem", "x key", operator.getitem, is_view=True)
DETACH = declare("detach", "x", lambda x: x.detach(), is_view=True)
SETITEM = declare("setitem", "x key value", operator.setitem, writes="x", computes=OPS["clone"])
IN_PLACE = {
    name: declare(f"i{name}", "x value", run, writes="x", computes=OPS[op.__name__])
    for name, op in OPERATORS.items()
    if (run := getattr(Tensor, f"__i{name}__", None))
}
SET_LOD = declare("set_lod", "x value", lambda x, value: x.set_lod(value), writes="x")


def assign_no_grad(x: object, output: object = None) -> Any:
    with no_grad():
        return assignment.assign(x, output)


COPY = declare("copy", "x", assignment.assign, computes=OPS["clone"])
ASSIGN = declare("assign", "x output", assignment.assign, writes="output")
ASSIGN_NO_GRAD = declare("assign_no_grad", "x output", assign_no_grad, writes="output")
REBIND = declare("rebind", "x output", assignment.assign_to_fresh_memory, writes="output")

# Tensor arrays.
CREATE_ARRAY = declare("create_array", "dtype", assignment.create_array)
ARRAY_WRITE = declare("array_write", "x i array", assignment.array_write, writes="array")
ARRAY_READ = declare("array_read", "array i", assignment.array_read)
ARRAY_LENGTH = declare(
    "array_length", "array", lambda array: copy_of("array_length", [len(array)], None, None)
)


def _stacked(array: list[Tensor], shape: list[int], dtype: Any) -> Tensor:
    return stack(array) if array else filled.empty([0, *shape], dtype)


# `shape` and `dtype` are for the tensors of an array that has none.
ARRAY_STACK = declare("array_stack", "array shape dtype", _stacked)


# Control flow. A block is called with its inputs, and gives a list of its results.
def require_predicate(caller: str, pred: Any) -> None:
    is_tensor = queries.is_tensor(pred)
    if is_tensor and pred.dtype.kind == "bool" and may_equal(pred.shape, [1] * pred.ndim):
        return
    got = f"{pred.dtype.name} of shape {pred.shape}" if is_tensor else repr(pred)
    raise ValueError(f"{caller}: the condition must be a tensor of one bool, got {got}")


def is_true(caller: str, pred: Any) -> bool:
    if type(pred) is not bool:
        require_predicate(caller, pred)
    return bool(pred)


def _loop(values: list[Any], cond: Callable[..., Any], body: Callable[..., Any]) -> list[Any]:
    while is_true("while_loop", cond(*values)[0]):
        values = body(*values)
    return values


COND = declare(
    "cond",
    "pred",
    lambda pred, true_fn, false_fn: true_fn() if is_true("cond", pred) else false_fn(),
    blocks="true_fn false_fn",
)
WHILE_LOOP = declare("while_loop", "loop_vars", _loop, blocks="cond body")


class AssumptionError(ValueError):
    """A graph was recorded for one outcome of a condition, and a run has the other."""


def _assume(pred: Any, message: str) -> None:
    if pred is not True and not is_true("assume", pred):
        raise AssumptionError(message)


ASSUME = declare("assume", "pred message", _assume, effect=Effect.ALWAYS)


# Gradients. One node differentiates what the run has done so far, on the tape that eager code
# uses. So branches, loops and open lengths need no rules of their own.
def _differentiate(
    targets: list[Tensor], inputs: list[Tensor], seeds: Any, create_graph: bool = False
) -> Any:
    found = grad(targets, inputs, seeds, True, create_graph, allow_unused=True)
    results = [
        filled.zeros_like(x) if value is None else value
        for x, value in zip(inputs, found, strict=True)
    ]
    return results if len(results) > 1 else results[0]


def _set_stop_gradient(x: Tensor, stops: bool = True) -> None:
    x.stop_gradient = stops


def _on_tape(x: Tensor, is_wanted: bool) -> Tensor:
    if not is_wanted or x.stop_gradient:
        x = x.detach()
        x.stop_gradient = not is_wanted
    return x


GRADIENTS = declare("gradients", "targets inputs seeds", _differentiate)
# As GRADIENTS, for results that a later node differentiates again.
GRADIENTS_ON_TAPE = declare(
    "gradients_on_tape", "targets inputs seeds", partial(_differentiate, create_graph=True)
)
STOP_GRADIENT = declare("stop_gradient", "x", _set_stop_gradient, writes="x")
NEED_GRADIENT = declare("need_gradient", "x", lambda x: _set_stop_gradient(x, False), writes="x")
# Gives its operand as a value that the tape follows, or one that it does not.
ON_TAPE = declare("on_tape", "x is_wanted", _on_tape)


def _if_within(x: Tensor, sizes: Tensor, limit: float) -> Tensor:
    is_within = all(abs(size) <= limit for size in sizes.tolist())
    return copy_of("if_within", x if is_within else x[:0], None, x.place)


# Gives `x` if no magnitude in `sizes` is above `limit` or NaN, and otherwise none of its elements.
# A fused op refuses those, and so gives way to its fallback.
IF_WITHIN = declare("if_within", "x sizes limit", _if_within, is_pure=True)

# Raises what an op would for these arguments. It stands before the op's decomposition.
CHECK = declare(
    "check", "op arguments", lambda op, given: _native.infer(op, tuple(given)), effect=Effect.ALWAYS
)
