"""Finding the decompositions of the ops that plugins declare, for a backend that has their kernels.

An op's samples show what its decomposition looks like. Where a graph has those ops, the operands
and attributes are read off it. The decomposition is then recorded for those, and must be the same.
"""

import inspect
import itertools
import math
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from oarlock._base.dtypes import DType
from oarlock._base.nested import leaves, mapped, parts_of
from oarlock._base.places import HOST
from oarlock._declare.catalog import OPS, OpInfo
from oarlock._declare.parameters import ParameterKind
from oarlock._declare.samples import Sample
from oarlock._dispatch.choice import changed_dispatch_state, make_choice
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._dispatch.routing import chosen_backend_has, first_runner
from oarlock._graph import intrinsics
from oarlock._graph.ir import Graph, Node, Value, ValueKind
from oarlock._graph.kernel_calls import pending_call
from oarlock._native import Kernel, Tensor
from oarlock._passes.extraction import extract
from oarlock._passes.matching import COMMUTATIVE, Match, Pattern, Source
from oarlock._passes.rewriting import Emitter, Rule, RuleKind, apply_rules
from oarlock._passes.viewing import constant_of
from oarlock._recording.following import expand

_SHAPES = (3, 4), (2, 3, 4), (2, 4, 6, 6), (5,)
_MOST_SAMPLES, _MOST_VARIANTS, _MOST_GUESSES = 8, 16, 32

Simplify = Callable[[Graph], None]
Pairs = dict[Value, Value]  # From the values of a decomposition to those of the graph.


class _Recorded(NamedTuple):
    """A decomposition, simplified as the graph has been."""

    arguments: dict[str, Any]  # Of the op, with the values that the nodes read.
    result: Value
    nodes: list[Node]


def fuse_declared(graph: Graph, simplify: Simplify) -> bool:
    """Return whether anything was replaced. The longest decompositions have the first pick."""
    ops = [OPS[name] for name in NEW_OPS if OPS[name].decomposition is not None]
    found = [
        (op, template)
        for op in ops
        for dtype in op.dtypes
        if chosen_backend_has(op.name, dtype, graph.place)
        for template in _templates(op, dtype, simplify)
    ]
    found.sort(key=lambda item: -len(item[1].nodes))
    calls = [_Decomposition(op, template, simplify) for op, template in found]
    return apply_rules(graph, [Rule(item, item.build, RuleKind.DECLARED) for item in calls])


def _recorded(op: OpInfo, given: dict[str, Any], simplify: Simplify) -> _Recorded | None:
    """Record the decomposition on copies of the values among these arguments."""
    assert op.decomposition is not None
    copies = {x: Value(x.shape, x.dtype, HOST) for x in leaves(given, Value)}
    arguments = mapped(given, Value, copies.__getitem__)
    attributes = pending_call(op, arguments, HOST).attributes()
    expansion = expand(op.decomposition, [arguments[x] for x in op.operands], attributes, HOST)
    if expansion is None:
        return None
    inputs = list(copies.values())
    graph = extract(expansion[0], inputs, expansion[1], HOST, {})
    simplify(graph)
    (result,), nodes = graph.body.results, graph.body.nodes
    if result.producer is None or not all(node.is_pure for node in nodes):
        return None
    renamed = dict(zip(inputs, graph.body.inputs, strict=True))
    return _Recorded(mapped(arguments, Value, renamed.__getitem__), result, nodes)


_kept: WeakKeyDictionary[OpInfo, dict[DType, list[_Recorded]]] = WeakKeyDictionary()


def _templates(op: OpInfo, dtype: DType, simplify: Simplify) -> list[_Recorded]:
    """Return a recording for each way in which the decomposition calls ops."""
    by_dtype = _kept.setdefault(op, {})
    if dtype not in by_dtype:
        found: dict[Any, _Recorded] = {}
        for arguments in _sampled_calls(op, dtype):
            with suppress(TypeError, ValueError):  # The op does not take this variant.
                if (item := _recorded(op, arguments, simplify)) is not None:
                    choices = (x for x in item.arguments.values() if isinstance(x, bool | str))
                    found.setdefault((*(node.op for node in item.nodes), *choices), item)
        by_dtype[dtype] = list(found.values())
    return by_dtype[dtype]


def _sampled_calls(op: OpInfo, dtype: DType) -> Iterator[dict[str, Any]]:
    """Yield its samples, with each setting of its flags and choices."""
    flags = [name for name, kind in op._gradient.kinds.items() if kind is ParameterKind.BOOL]
    options = {**dict.fromkeys(flags, (False, True)), **op.choices}
    for shape in _SHAPES:
        samples: list[Sample] = []
        # A fault in them is for the kit to report, and making them is none of the user's work.
        with (
            suppress(Exception),
            changed_dispatch_state(choice=make_choice(None, "allow"), profiles=()),
        ):
            samples += itertools.islice(op.samples(dtype, shape), _MOST_SAMPLES)
        for sample in samples:
            bound = inspect.signature(op.function).bind(*sample.args, **sample.kwargs)
            bound.apply_defaults()
            given = mapped(dict(bound.arguments), Tensor, lambda x: Value((*x.shape,), x.dtype))
            for chosen in itertools.islice(itertools.product(*options.values()), _MOST_VARIANTS):
                yield given | dict(zip(options, chosen, strict=True))


class _Decomposition(Pattern):
    """It binds itself to the op's arguments."""

    def __init__(self, op: OpInfo, template: _Recorded, simplify: Simplify) -> None:
        self._op, self._template, self._simplify = op, template, simplify

    def roots(self, present: Collection[str]) -> set[str]:
        calls = {node.op.name for node in self._template.nodes if _is_matched(node)}
        root = self._template.result.producer
        return {root.op.name} if root is not None and calls.issubset(present) else set()

    def build(self, match: Match, emit: Emitter) -> Value | None:
        result = emit(self._op.function, **match[self])
        assert result.place is not None
        call = pending_call(self._op, emit.nodes[-1].arguments, result.place)
        kernel = first_runner(self._op, result.place, call.dtype)
        is_here = chosen_backend_has(self._op.name, call.dtype, result.place)
        takes_it = is_here and isinstance(kernel, Kernel) and call.declined_by(kernel) is None
        return result if takes_it else None

    def _matches(self, given: Any, match: Match) -> Iterator[Match]:
        template = self._template
        for pairs in _Comparison(match.source, False).values(template.result, given, {}):
            for arguments in itertools.islice(self._guesses(pairs), _MOST_GUESSES):
                if (nodes := self._nodes_for(arguments, given, match.source)) is not None:
                    yield Match(match.source, match.dtype, {self: arguments}, nodes)

    def _guesses(self, pairs: Pairs) -> Iterator[dict[str, Any]]:
        """An attribute may be what the graph has wherever the template has the sample's value."""
        sampled = self._template.arguments
        if not pairs.keys() >= set(leaves(sampled, Value)):
            return
        options = {name: [mapped(item, Value, pairs.__getitem__)] for name, item in sampled.items()}
        nodes = (node for node in self._template.nodes if node.outputs[0] in pairs)
        for node in filter(_is_matched, nodes):
            twin = pairs[node.outputs[0]].producer
            assert twin is not None
            for key, item in node.arguments.items():
                keys = twin.arguments if node.op.name in COMMUTATIVE else [key]
                seen = [_literal(twin.arguments[x]) for x in keys]
                for name in self._op.attributes:
                    if type(item) is not Value and _plain(item) == _plain(sampled[name]):
                        options[name][:0] = (x for x in seen if not leaves(x, Value))
        for name, parameter in inspect.signature(self._op.function).parameters.items():
            if name in self._op.attributes and parameter.default is not parameter.empty:
                options[name].append(parameter.default)
        distinct = ({repr(x): x for x in items}.values() for items in options.values())
        for chosen in itertools.product(*distinct):
            yield dict(zip(options, chosen, strict=True))

    def _nodes_for(
        self, arguments: dict[str, Any], root: Value, source: Source
    ) -> tuple[Node, ...] | None:
        """Return the nodes up to `root`, if they are the decomposition of this very call."""
        promoted = leaves([arguments[name] for name in self._op._gradient.promoted], Value)
        if len({value.dtype for value in promoted}) > 1:
            return None
        try:
            exact = _recorded(self._op, arguments, self._simplify)
        except (TypeError, ValueError):
            return None
        if exact is None:
            return None
        given = dict(zip(leaves(exact.arguments, Value), leaves(arguments, Value), strict=True))
        for pairs in _Comparison(source, True).values(exact.result, root, given):
            matched = (pairs[x.output].producer for x in exact.nodes if _is_matched(x))
            return tuple(node for node in matched if node is not None)
        return None


def _is_matched(node: Node) -> bool:
    """Constants and lengths are compared where they are read, and may have other readers."""
    return node.op is not intrinsics.CONSTANT and node.outputs[0].kind is ValueKind.TENSOR


def _literal(argument: Any) -> Any:
    """Return a 0-D constant as its number, and any other argument as it is."""
    node = argument.producer if type(argument) is Value and argument.shape == () else None
    is_constant = node is not None and node.op is intrinsics.CONSTANT
    return node.arguments["x"].item() if node and is_constant else argument


def _plain(argument: Any) -> Any:
    return tuple(argument) if isinstance(argument, list) else argument


class _Comparison:
    """Yields each way to pair a decomposition with the graph. Unless `is_exact`, by ops alone."""

    def __init__(self, source: Source, is_exact: bool) -> None:
        self._source, self._is_exact = source, is_exact

    def values(self, own: Value, given: Any, pairs: Pairs) -> Iterator[Pairs]:
        node = own.producer
        if own in pairs:
            yield from [pairs] * (pairs[own] is given)
        elif node is None:
            is_tensor = type(given) is Value and given.shape is not None
            yield from [pairs | {own: given}] * is_tensor
        elif not _is_matched(node):
            yield from [pairs] * (not self._is_exact or self._are_equal(own, given))
        elif (twin := self._source.producer(given)) and twin.op is node.op:
            if given.dtype is not own.dtype:
                return
            wanted, found = list(node.arguments.values()), list(twin.arguments.values())
            for order in [found, found[::-1]] if node.op.name in COMMUTATIVE else [found]:
                yield from self._each(wanted, order, pairs | {own: given})

    def _each(self, wanted: list[Any], found: list[Any], pairs: Pairs) -> Iterator[Pairs]:
        if not wanted or not found:
            yield from [pairs] * (len(wanted) == len(found))
            return
        for extended in self._argument(wanted[0], found[0], pairs):
            yield from self._each(wanted[1:], found[1:], extended)

    def _argument(self, own: Any, given: Any, pairs: Pairs) -> Iterator[Pairs]:
        if type(own) is Value:
            return self.values(own, given, pairs)
        has_tensors = any(item.kind is ValueKind.TENSOR for item in leaves(own, Value))
        if not (self._is_exact or has_tensors):
            return iter([pairs])
        parts, others = parts_of(own), parts_of(given)
        if parts is not None and others is not None and parts.keys() == others.keys():
            return self._each(list(parts.values()), list(others.values()), pairs)
        return iter([pairs] * (parts is None and self._are_equal(own, given)))

    def _are_equal(self, own: Any, given: Any) -> bool:
        if type(own) is Value and own.kind is ValueKind.NUMBER:
            return type(given) is Value and own.form is not None and own.form == given.form
        if type(own) is Value and own.shape != ():
            first, second = constant_of(own), self._source.constant_in(given)
            if first is None or second is None or first.dtype is not second.dtype:
                return False
            return first.shape == second.shape and repr(first.tolist()) == repr(second.tolist())
        if type(given) is Value and self._source.constant_in(given) is None:
            return False
        first, second = _literal(own), _literal(given)
        is_zero = isinstance(first, float | int) and first == 0 == second
        return math.copysign(1, first) == math.copysign(1, second) if is_zero else first == second
