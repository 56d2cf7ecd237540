"""Keeping channels last from one convolution to the next.

A value of shape (N, C, H, W) may have a twin of shape (N, H, W, C), and one of shape (N, C, L) a
twin of shape (N, 1, L, C). A node that can work on twins gives only a twin. The value itself is
made from that, fresh and contiguous as before, when another node or the block's end needs it.
"""

from collections.abc import Callable
from typing import Any

from oarlock._base.nested import mapped
from oarlock._declare.catalog import OPS
from oarlock._dispatch.routing import chosen_backend_has
from oarlock._graph import intrinsics
from oarlock._graph.inference import expanded_key
from oarlock._graph.ir import Block, Graph, Intrinsic, Node, Value, ValueKind
from oarlock._graph.lengths import Dim, Open
from oarlock._passes.effects import Effects
from oarlock._passes.fusions import norm_scale
from oarlock._passes.identities import PERMUTATIONS, axes_of
from oarlock._passes.rewriting import Emitter

# By rank: where each axis is in the twin.
_AXES = {3: (0, 3, 2), 4: (0, 3, 1, 2)}
_CONVOLUTIONS = {"conv2d": "fused_conv_nhwc", "conv2d_input_grad": "fused_conv_transpose_nhwc"}
_POOLS = {"max_pool2d": "max_pool_nhwc", "avg_pool2d": "avg_pool_nhwc"}
# With fewer filters in each of several groups, lanes are better given to the groups.
_FEWEST_FILTERS = 8

Move = Callable[["_Mover", Node], Value]


def move_channels_last(graph: Graph) -> bool:
    """Return whether anything was changed."""
    if sum(map(_is_convolution, graph.body.walk())) < 2:
        return False
    effects = Effects(graph)
    return sum(_Mover(block, effects).run() for block in graph.body.with_inner()) > 0


def _is_offered(name: str, node: Node) -> bool:
    output = node.output
    assert output.place is not None
    has_one_dtype = all(x.dtype is output.dtype for x in node.operands if x.place)
    return has_one_dtype and chosen_backend_has(name, output.dtype, output.place)


def _is_convolution(node: Node) -> bool:
    if node.op.name not in _CONVOLUTIONS or not _is_offered(_CONVOLUTIONS[node.op.name], node):
        return False
    weight, groups = node.arguments["weight"], int(node.arguments["groups"])
    if not weight.is_known:
        return False
    outer: int
    inner: int
    outer, inner = weight.shape[0] // groups, weight.shape[1]
    is_forward = node.op.name == "conv2d"
    is_depthwise = is_forward and outer == inner == 1
    return groups == 1 or is_depthwise or (outer if is_forward else inner) >= _FEWEST_FILTERS


def _rank(value: Value) -> int:
    return len(value.shape or ())


def _transposes(node: Node, source: int, target: int) -> bool:
    """Whether it moves one axis of an image or a sequence, as `moveaxis` would."""
    if node.op.name not in PERMUTATIONS.split() or (rank := _rank(node.output)) not in _AXES:
        return False
    order = list(range(rank))
    order.insert(target % rank, order.pop(source))
    return axes_of(node) == order


def _moved(items: Any, filler: Any) -> list[Any]:
    """Reorder what has an item for each axis."""
    result = [filler] * 4
    for axis, item in zip(_AXES[len(items)], items, strict=True):
        result[axis] = item
    return result


def _axes_in(given: Any, rank: int) -> list[int]:
    axes = given if isinstance(given, list | tuple) else [] if given is None else [given]
    return sorted(axis % rank for axis in axes) if all(type(n) is int for n in axes) else []


def _images_of(node: Node) -> list[Value]:
    """Return the operands whose twins a node would read."""
    if isinstance(node.op, Intrinsic) or not _is_elementwise(node):
        first = next(iter(node.arguments.values()))
        return list(first) if isinstance(first, list | tuple) else [first]
    return [x for x in node.operands if _rank(x) == _rank(node.output)]


def _is_elementwise(node: Node) -> bool:
    op = node.op
    return not isinstance(op, Intrinsic) and (
        op._shape_rule in ("elementwise", "comparison", "conversion") and op.needs_kernel
    )


class _Mover:
    def __init__(self, block: Block, effects: Effects) -> None:
        self._block, self._effects = block, effects
        sliding = (x for x in block.nodes if x.op.name in _CONVOLUTIONS or x.op.name in _POOLS)
        self._never_zero = {n for node in sliding for n in (node.output.shape or ())[2:]}
        self._moves = {node: move for node in block.nodes if (move := self._move_for(node))}
        # The values that lead to a convolution through nodes that can work on twins.
        # Those that are transposed to that layout anyway count too.
        self._wanted = {node.operands[0] for node in block.nodes if _transposes(node, 1, -1)}
        for node in reversed(self._moves):
            if node.op.name in _CONVOLUTIONS or node.output in self._wanted:
                self._wanted.update(_images_of(node))
        self._twins: dict[Value, Value] = {}
        self._native: set[Value] = set()  # Those whose twins cost no copy.
        self._unmade: dict[Value, Node] = {}  # With the nodes that gave them.
        self._lengths: dict[Dim, tuple[Value, int]] = {}  # The latest twin with each open length.
        self._nodes: list[Node] = []
        self.emit: Emitter

    def run(self) -> bool:
        has_moved = False
        for node in self._block.nodes:
            if node in self._moves and self._pays(node):
                self._run_on_twins(node)
                has_moved = True
            elif not self._reads_twin(node):
                self._make([x for inner in node.walk() for x in inner.reads()])
                self._nodes.append(node)
                self._note_origin(node)
        self._make(self._block.results)
        self._block.nodes = self._nodes
        return has_moved

    def _move_for(self, node: Node) -> Move | None:
        if len(node.outputs) != 1 or node.memo is not None or node.fallback or not node.is_pure:
            return None
        name, output = node.op.name, node.output
        if name not in _MOVES and not _is_elementwise(node):
            return None
        tensors = [x for x in (*node.operands, output) if x.kind is not ValueKind.NUMBER]
        if any(x.shape is None or 0 in x.shape or x.place != output.place for x in tensors):
            return None
        images = _images_of(node)
        if not images or not all(type(x) is Value and _rank(x) in _AXES for x in images):
            return None
        is_seen = self._effects.is_exposed(output) or self._effects.may_change(output)
        if is_seen and any(x.memory is output.memory for x in images):
            return None
        if name == "adaptive_avg_pool2d" and not all(
            type(n) is int or n in self._never_zero for n in (images[0].shape or ())[2:]
        ):
            return None  # It refuses empty images, which `mean` does not.
        suits, move = _MOVES.get(name, (_has_no_lists, _elementwise))
        return move if suits(node) else None

    def _pays(self, node: Node) -> bool:
        if node.op.name in _CONVOLUTIONS and node.output in self._wanted:
            return True
        return not self._native.isdisjoint(_images_of(node))

    def _start(self, node: Node) -> None:
        self.emit = Emitter(node)
        self.emit.nodes = self._nodes

    def _run_on_twins(self, node: Node) -> None:
        output = node.output
        if not _is_elementwise(node):
            self._make([x for x in node.operands if x not in _images_of(node)])
        self._start(node)
        twin = self._moves[node](self, node)
        if _rank(output) not in _AXES:  # A reduction has left no spatial axes.
            self._nodes[-1].outputs, output.producer = node.outputs, self._nodes[-1]
            return
        self._twins[output], self._unmade[output] = twin, node
        for axis, length in enumerate(twin.shape or ()):
            if type(length) is Open:
                self._lengths[length] = twin, axis
        if self._effects.may_change(output):
            self._make([output])
            del self._twins[output]
        else:
            self._native.add(output)

    def _reads_twin(self, node: Node) -> bool:
        """Let a length or a transpose read a twin, if there is one. Return whether it does."""
        is_length = node.op is intrinsics.LENGTH
        if not (is_length or node.op.name in PERMUTATIONS.split()):
            return False
        if (x := node.operands[0]) not in self._unmade:
            return False
        twin = self._twins[x]
        if is_length:
            # An earlier twin is then free to be fused away.
            own = twin, _AXES[_rank(x)][node.arguments["axis"]]
            twin, axis = self._lengths.get(node.output.form or 0, own)
            node.set_arguments({"x": twin, "axis": axis})
            self._nodes.append(node)
            return True
        if self._effects.is_exposed(node.output):
            return False
        self._start(node)
        self._view(twin, axes_of(node), node.output)
        node.output.may_alias(twin)
        return True

    def _view(self, twin: Value, order: list[int], output: Value) -> None:
        """Give `output` as the view whose axes are these of the twin's original."""
        axes = [_AXES[len(order)][axis] for axis in order]
        if len(order) == 3:
            axes = [max(axis - 1, 0) for axis in axes]
            if axes == sorted(axes):
                self.emit.node(OPS["squeeze"], {"x": twin, "axis": 1}, output)
                return
            twin = self.call("squeeze", x=twin, axis=1)
        self.emit.node(OPS["permute_dims"], {"x": twin, "axes": axes}, output)

    def _make(self, values: list[Value]) -> None:
        for value in values:
            if (node := self._unmade.pop(value, None)) is not None:
                self._start(node)
                view = Value(value.shape, value.dtype, value.place)
                self._view(self._twins[value], list(range(_rank(value))), view)
                self._copy(view, value)

    def _copy(self, view: Value, output: Value) -> Value:
        self.emit.node(OPS["clone"], {"x": view}, output)
        self._nodes[-1].changes_layout = True
        return output

    def _note_origin(self, node: Node) -> None:
        """A transpose of what has its channels last needs no copy for a twin."""
        if not _transposes(node, -1, 1) or (output := node.output) not in self._wanted:
            return
        if not self._effects.may_change(output):
            self._start(node)
            x = node.operands[0]
            self._twins[output] = x if _rank(x) == 4 else self.call("expand_dims", x=x, axis=1)
            self._native.add(output)

    def call(self, name: str, **arguments: Any) -> Value:
        return self.emit(OPS[name].function, **arguments)

    def twin(self, value: Value, rank: int | None = None) -> Value:
        """`rank` is that of the tensors with which it is broadcast."""
        rank = rank or _rank(value)
        if rank == _rank(value) and value in self._twins:
            return self._twins[value]
        emit = self.emit
        self._make([value])
        self.emit = emit
        if value.kind is ValueKind.NUMBER or not value.shape:
            return value
        twin = self._transposed(value, (*[1] * (rank - _rank(value)), *value.shape))
        if rank == _rank(value) and not self._effects.may_change(value):
            self._twins[value] = twin
        return twin

    def _transposed(self, value: Value, shape: tuple[Dim, ...]) -> Value:
        batch, channels, *size = shape
        if batch == 1 and set(size) == {1} and type(channels) is int:
            return self.call("reshape", x=value, shape=[channels if channels > 1 else 1])
        if (filling := self._filling(value)) and len(filling["shape"]) == len(shape):
            return self.call("full", **filling | {"shape": _moved(filling["shape"], 1)})
        missing = [*range(len(shape) - _rank(value)), *[2] * (len(shape) == 3)]
        if missing:
            value = self.call("expand_dims", x=value, axis=missing)
        view = self.call("permute_dims", x=value, axes=[0, 2, 3, 1])
        return (
            view
            if channels == 1 or set(size) == {1}
            else self._copy(view, Value(view.shape, view.dtype, view.place))
        )

    def _filling(self, value: Value) -> dict[str, Any] | None:
        """Return the arguments of the `full` that gave a value, if it can be called again."""
        node = value.producer
        if node is None or node.op.name != "full":
            return None
        shape = node.arguments["shape"]
        if not isinstance(shape, list | tuple) or any(type(n) is Value and n.place for n in shape):
            return None
        return (
            None if any(map(self._effects.may_change, (value, *node.operands))) else node.arguments
        )

    def image(self, value: Value) -> Value:
        """Return a twin with all four axes."""
        twin = self.twin(value)
        return twin if _rank(twin) == 4 else self.call("expand_dims", x=twin, axis=[0, 1, 2])

    def again(self, node: Node, **changed: Any) -> Value:
        """Call the node's op on the twin of its first operand, and give that of its result."""
        first, given = next(iter(node.arguments.items()))
        changed[first] = mapped(given, Value, self.image)
        return self.giving(node, node.op, node.arguments | changed)

    def giving(self, node: Node, op: Any, arguments: dict[str, Any]) -> Value:
        output = node.output
        twin = Value(tuple(_moved(output.shape, 1)), output.dtype, output.place)
        return self.emit.node(op, arguments, twin)


def _has_no_lists(node: Node) -> bool:
    """As operands, which would have axes to move."""
    return all(
        type(item) is Value or item is None or isinstance(item, int | float | complex)
        for item in (node.arguments[name] for name in OPS[node.op.name].operands)
    )


def _elementwise(mover: _Mover, node: Node) -> Value:
    rank = _rank(node.output)
    arguments = mapped(node.arguments, Value, lambda value: mover.twin(value, rank))
    return mover.giving(node, node.op, arguments)


def _convolution(mover: _Mover, node: Node) -> Value:
    op, (x, *_) = OPS[_CONVOLUTIONS[node.op.name]], node.operands
    parameters = op.function._signature.parameters  # type: ignore[attr-defined]
    given = {item.name: None if item.required else item.default for item in parameters}
    given |= {name: item for name, item in node.arguments.items() if name in given}
    return mover.giving(node, op, given | {"x": mover.image(x)})


def _pool(mover: _Mover, node: Node) -> Value:
    arguments = node.arguments | {"x": mover.image(node.operands[0])}
    return mover.giving(node, OPS[_POOLS[node.op.name]], arguments)


def _global_mean(mover: _Mover, node: Node) -> Value:
    return mover.call("mean", x=mover.image(node.operands[0]), axis=(1, 2), keepdims=True)


def _is_global(node: Node) -> bool:
    return node.arguments["size"] in ((1, 1), [1, 1]) and node.operands[0].dtype.kind == "float"


def _batch_norm(mover: _Mover, node: Node) -> Value:
    given, scale = node.arguments, norm_scale(mover.emit, node.arguments)
    y = mover.image(given["x"])
    for name, operand in (("subtract", given["mean"]), ("multiply", scale), ("add", given["bias"])):
        y = y if operand is None else mover.giving(node, OPS[name], {"x": y, "y": operand})
    return y


def _has_plain_statistics(node: Node) -> bool:
    """Broadcasting would let open ones differ from the channels, and half precision is coarse."""
    x, *others = node.operands
    is_known = all(item.shape == (x.shape or ())[1:2] and item.is_known for item in others)
    return is_known and x.dtype.itemsize >= 4 and _is_offered("multiply", node)


def _along_axis(mover: _Mover, node: Node) -> Value:
    return mover.again(node, axis=_AXES[_rank(node.output)][node.arguments["axis"]])


def _keeps_axes(node: Node) -> bool:
    return type(node.arguments["axis"]) is int and _rank(node.output) == _rank(node.operands[0])


def _reduction(mover: _Mover, node: Node) -> Value:
    rank = _rank(node.operands[0])
    axes = [_AXES[rank][axis] for axis in _axes_in(node.arguments["axis"], rank)]
    if node.arguments["keepdims"]:
        return mover.again(node, axis=axes)
    changed = {"x": mover.image(node.operands[0]), "axis": (1, 2)}
    return mover.call(node.op.name, **node.arguments | changed)


def _reduces_plainly(node: Node) -> bool:
    rank = _rank(node.operands[0])
    axes = _axes_in(node.arguments["axis"], rank)
    return bool(axes) if node.arguments["keepdims"] else axes == list(range(2, rank))


def _bordered(mover: _Mover, node: Node) -> Value:
    widths = node.arguments["widths"]
    pairs = _moved(list(zip(widths[::2], widths[1::2], strict=True)), (0, 0))
    return mover.again(node, widths=[width for pair in pairs for width in pair])


def _sliced(mover: _Mover, node: Node) -> Value:
    key = expanded_key(node.arguments["key"], _rank(node.output))
    return mover.again(node, key=tuple(_moved(key, slice(None))))


def _has_only_slices(node: Node) -> bool:
    key = node.arguments["key"]
    return all(type(x) is slice or x is ... for x in (key if isinstance(key, tuple) else [key]))


def _is_unit_height(node: Node) -> bool:
    """Whether it turns sequences into images of one row, or back."""
    x, y = node.operands[0], node.output
    image = x if _rank(x) == 4 else y
    is_known = _axes_in(node.arguments["axis"], 4) == [2] and (image.shape or ())[2:3] == (1,)
    return {_rank(x), _rank(y)} == {3, 4} and is_known


# For each op that is not elementwise: whether a call can work on twins, and what makes it do so.
_MOVES: dict[str, tuple[Callable[[Node], bool], Move]] = {
    **dict.fromkeys(_CONVOLUTIONS, (_is_convolution, _convolution)),
    **dict.fromkeys(_POOLS, (lambda node: _is_offered(_POOLS[node.op.name], node), _pool)),
    **dict.fromkeys(["concat", "take", "resample", "softmax"], (_keeps_axes, _along_axis)),
    **dict.fromkeys(["mean", "sum", "max"], (_reduces_plainly, _reduction)),
    **dict.fromkeys(
        ["expand_dims", "squeeze"],
        (_is_unit_height, lambda mover, node: mover.image(node.operands[0])),
    ),
    "adaptive_avg_pool2d": (_is_global, _global_mean),
    "batch_norm": (_has_plain_statistics, _batch_norm),
    "upsample_nearest": (
        lambda _: True,
        lambda mover, node: mover.again(node, factors=_moved(node.arguments["factors"], 1)),
    ),
    "bordered": (lambda _: True, _bordered),
    "getitem": (_has_only_slices, _sliced),
}
