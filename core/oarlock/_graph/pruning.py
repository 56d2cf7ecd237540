"""Dead code elimination: the part of a recorded block that some results need."""

from collections.abc import Collection, Iterable, Sequence

from oarlock._graph.ir import Block, Effect, Intrinsic, Node, Value


def needed_nodes(
    block: Block,
    results: Sequence[Value],
    lasting: Iterable[Value] = (),
    effects: Collection[Effect] = (Effect.ALWAYS,),
) -> list[Node]:
    """Return the nodes that are needed for their outputs or for one of these `effects`, or that
    write to memory that is read later or belongs to a `lasting` value.
    """
    needed = set(results)
    read = {value.memory for value in (*results, *lasting)}
    kept = []
    for node in reversed(block.nodes):
        inner = node.walk() if node.blocks else (node,)
        if not needed.isdisjoint(node.outputs) or any(
            item.op.effect in effects or any(value.memory in read for value in item.writes)
            for item in inner
            if isinstance(item.op, Intrinsic)
        ):
            kept.append(node)
            for item in inner:
                for value in item.reads():
                    needed.add(value)
                    read.add(value.memory)
    return kept[::-1]


def in_inference(block: Block) -> Block:
    """Return the block without what serves training alone, such as dropout and gradient hooks."""
    nodes = []
    for node in block.nodes:
        if node.blocks:
            inner = {name: in_inference(item) for name, item in node.blocks.items()}
            nodes.append(Node(node.op, node.arguments, node.outputs, node.location, inner))
        else:
            nodes += [node] if node.in_inference is None else node.in_inference
    return Block(nodes, block.inputs, block.results)
