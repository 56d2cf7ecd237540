"""Checking a backend's compiler on one op alone. Nothing can fall back, since no plan is made."""

from collections.abc import Callable, Collection, Iterator, Sequence
from typing import Any, Self

from oarlock import _native
from oarlock._base.dtypes import DType, float32, int32
from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, Place
from oarlock._declare.catalog import OpInfo
from oarlock._dispatch.compilers import Compiler
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._graph import lengths
from oarlock._graph.intrinsics import CONSTANT
from oarlock._graph.ir import Value
from oarlock._interchange.arrays import copy_of
from oarlock._kit.arguments import describe_call, holding, tensors_in
from oarlock._kit.aspects import Aspect
from oarlock._kit.compare import Mismatch, have_same_bits
from oarlock._kit.plan import Batch, named_extremes
from oarlock._kit.reference import on_host
from oarlock._kit.trial import Trial
from oarlock._native import Tensor
from oarlock._passes.canonical import is_call
from oarlock._passes.offering import supported
from oarlock._passes.parts import Part
from oarlock._passes.viewing import Viewer, constant_of
from oarlock._plans.compiling import Plan
from oarlock._plans.part_runner import CompilerFailure, PartRunner
from oarlock._recording.following import expand

_SHAPES = [(), (1,), (7,), (3, 4), (3, 1), (9, 17), (2, 3, 5), (2, 3, 4, 5), (0,), (2, 0, 3)]
# These come first. An op of which a compiler takes none counts as unsupported.
PROBES = [Batch((3, 4)), Batch((16, 16), aspect="weights"), Batch((2, 3, 5), aspect="open")]
_QUICK = [Batch(()), Batch((5, 0), aspect="open", limit=1)]
_CONTEXTS: dict[Aspect, str] = {
    "result": "",
    "weights": "with weights, ",
    "open": "with open lengths, ",
}


def batches(info: OpInfo, dtype: DType, quick: bool) -> Iterator[Batch]:
    """Each case takes a build. An engine gets contiguous inputs, so there is one layout."""
    if info.name in NEW_OPS:
        yield Batch((), aspect="expected")
        if NEW_OPS[info.name].reference is None:
            return
    yield from PROBES
    yield from _QUICK if quick else (Batch(x, aspect=y) for y in _CONTEXTS for x in _SHAPES)
    yield Batch((5, 5) if info._is_costly else (9, 67), extremes=True)
    for extremes in named_extremes(dtype):
        yield Batch((5, 5), extremes=extremes, limit=1 if quick else None)
    if dtype in (float32, int32) and not info._is_costly and not quick:
        yield from (Batch((70_001,), limit=1), Batch((131, 419)))
    if info._raises is not None:
        yield Batch((3, 3) if info._is_costly else (35,), aspect="error")


class Compiled:
    """A function of tensors as one part, which is built when it first runs."""

    def __init__(self, part: Part, fixed: list[Tensor], weights: Collection[int]) -> None:
        self._part, self._fixed, self._weights = part, fixed, weights
        self._runner = PartRunner(part, Plan)

    @classmethod
    def of(
        cls,
        compiler: Compiler,
        function: Callable[..., Any],
        values: Sequence[Value],
        weights: Collection[int],
        place: Place,
    ) -> Self | None:
        """Return None unless the compiler supports all of it. `weights` are among the positions."""
        if (expansion := expand(function, values, {}, place)) is None:
            return None
        held = [values[position] for position in weights]
        constants = [node for node in expansion[0] if node.op is CONSTANT]
        viewer = Viewer(lambda x: x in held or constant_of(x) is not None, constant_of)
        nodes = []
        for node in (item for item in expansion[0] if item not in constants):
            with eagerly():
                taken = supported(compiler, viewer, node) if is_call(node) else [node]
            if taken is None or any(x.place not in (None, place) for x in node.outputs):
                return None
            nodes += taken
        made = {value for node in nodes for value in node.outputs}
        if not made.issuperset(expansion[1]):  # It gives an operand, as `astype` may.
            return None
        inputs = [value for value in values if value not in held]
        held += (node.output for node in constants)
        part = Part(compiler, nodes, inputs, held, expansion[1], place)
        return cls(part, [node.arguments["x"].to(place) for node in constants], weights)

    def __call__(self, tensors: Sequence[Tensor]) -> list[Tensor]:
        """Raise what the compiler or its engine does."""
        inputs = [x for position, x in enumerate(tensors) if position not in self._weights]
        weights = [tensors[position] for position in self._weights]
        try:
            return self._runner.run("the part", inputs, [*weights, *self._fixed])
        except CompilerFailure as failure:
            raise failure.__cause__ or failure from None


def values_like(tensors: Sequence[Tensor], is_open: Callable[[int], bool]) -> list[Value]:
    """Equal lengths are one open length."""
    return [
        Value(
            tuple(lengths.symbol(f"n{n}") if is_open(n) else n for n in x.shape), x.dtype, x.place
        )
        for x in tensors
    ]


def _compiled(compiler: Compiler, trial: Trial, aspect: Aspect) -> Compiled | None:
    """The op takes inputs alone, or "weights" after its first, or has "open" lengths if it can."""
    tensors = tensors_in(trial.sample)

    def call(*given: Tensor) -> Any:
        args, kwargs = holding(trial.sample, given)
        return trial.info.function(*args, **kwargs)

    weights = range(1, len(tensors) if aspect == "weights" else 0)
    shape = tensors[0].shape if aspect == "open" and compiler.open_lengths and tensors else ()
    for opened in dict.fromkeys([tuple(shape), tuple(shape[:1]), ()]):
        values = values_like(tensors, opened.__contains__)
        if (found := Compiled.of(compiler, call, values, weights, trial.place)) is not None:
            return found
    return None


def judge(compiler: Compiler, trial: Trial, aspect: Aspect) -> bool | None:
    """Raise Mismatch, or return whether an engine ran. None if the compiler declined the call."""
    if aspect == "weights" and len(tensors_in(trial.sample)) < 2:
        return False
    if (compiled := _compiled(compiler, trial, aspect)) is None:
        return None
    tensors = [copy_of("check", x, None, x.place) for x in tensors_in(trial.sample)]
    if aspect == "error":
        _require_failure(compiled, tensors)
        return True
    expected = _declared(trial) if aspect == "expected" else trial.expected()
    _require_results(compiled, tensors, trial, expected, _CONTEXTS.get(aspect, ""))
    return any(item.size for item in expected)


def _declared(trial: Trial) -> list[Tensor]:
    """Return the value that a plugin has declared for this call of its op."""
    _, values = NEW_OPS[trial.info.name].expected.in_dtype(trial.dtype)[trial.number]
    dtype = _native.result_dtype(trial.info.function, trial.dtype)
    return [copy_of("check", values, dtype, HOST)]


def _require_failure(compiled: Compiled, tensors: list[Tensor]) -> None:
    """Any exception will do: a plan then runs the part's own ops, which raise the right one."""
    try:
        on_host(compiled(tensors)[0])
    except Exception:
        return
    raise Mismatch("it must raise, but gave a result")


def _require_results(
    compiled: Compiled, tensors: list[Tensor], trial: Trial, expected: list[Tensor], context: str
) -> None:
    results = compiled(tensors)
    trial.require(tuple(results), expected, context)
    for first, again in zip(results, compiled(tensors), strict=True):
        if not have_same_bits(on_host(first), on_host(again)):
            raise Mismatch(f"{context}a second run gave another result")
    other = None if context or trial.info.name in NEW_OPS else trial.reseeded()
    if other is None or describe_call("", other) != describe_call("", trial.host_sample):
        return
    results = compiled([x.to(trial.place) for x in tensors_in(other)])
    trial._replace(host_sample=other).require(tuple(results), None, "on other inputs, ")
