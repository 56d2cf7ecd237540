"""`cond` and `while_loop`. What their blocks write to becomes further results of If and Loop."""

from dataclasses import replace
from functools import partial

from oarlock._graph.ir import Block, Node, Value
from oarlock.onnx._export.bodies import branch, loop
from oarlock.onnx._export.converting import HANDLERS, Converter, forgotten
from oarlock.onnx._export.memory import Cell
from oarlock.onnx._export.wires import Wire


def _bind_each(converter: Converter, values: list[Value], wires: list[Wire]) -> None:
    for value, wire in zip(values, wires, strict=False):
        converter.bind(value, replace(wire, shape=converter.form_of(value)[0]), is_borrowed=True)


def _set_wires(cells: list[Cell], wires: list[Wire]) -> None:
    for cell, wire in zip(cells, wires, strict=True):
        cell.wire = wire


def _cond(converter: Converter, node: Node) -> None:
    cells, predicate = converter.memory.exposed_to(node), converter.references[node.operands[0]]
    before, doubts = [cell.wire for cell in cells], dict[Cell, str]()

    def take(block: Block) -> list[Wire]:
        with converter.scope():
            converter.convert(block.nodes)
            results = [*converter.results(block), *(cell.wire for cell in cells)]
        _set_wires(cells, before)
        for cell in cells:
            if cell.doubt is not None:
                doubts[cell], cell.doubt = cell.doubt, None
        return results

    results = branch(predicate.read(), *(partial(take, block) for block in node.blocks.values()))
    _set_wires(cells, results[len(node.outputs) :])
    for cell, doubt in doubts.items():
        cell.doubt = doubt
    _bind_each(converter, node.outputs, results)


def _while_loop(converter: Converter, node: Node) -> None:
    test, step = node.blocks["cond"], node.blocks["body"]
    inputs, start, results, outputs = [], [], [], []
    given = node.arguments["loop_vars"]
    for own, first, result, output in zip(
        step.inputs, given, step.results, node.outputs, strict=True
    ):
        if result is own and own.as_made is None:  # It is one tensor throughout.
            converter.references[own] = converter.references[output] = converter.references[first]
        else:
            inputs.append(own)
            start.append(converter.references[first].read())
            results.append(result)
            outputs.append(output)
    aliases = dict(zip(test.inputs, step.inputs, strict=True))

    def tested(state: list[Wire]) -> tuple[Wire, list[Wire]]:
        """Return the condition, and the state once that has been computed."""
        with converter.scope():
            _bind_each(converter, inputs, state)
            converter.references |= {a: converter.references[b] for a, b in aliases.items()}
            converter.convert(test.nodes)
            return converter.results(test)[0], converter.results(Block(results=inputs))

    def advance(_: Wire, state: list[Wire]) -> tuple[Wire, list[Wire]]:
        _set_wires(cells, state[len(inputs) :])
        with converter.scope():
            _bind_each(converter, inputs, state)
            converter.convert(step.nodes)
            state = converter.results(Block(results=results))
        goes_on, state = tested(state)
        return goes_on, [*state, *(cell.wire for cell in cells)]

    goes_on, start = tested(start)
    while True:
        cells = converter.memory.exposed_to(node)
        for cell in () if converter.trusts_lengths else cells:
            cell.wire = replace(cell.wire, shape=forgotten(cell.wire.shape))
            cell.generation += 1
        before = [cell.wire for cell in cells]
        last = loop(advance, [*start, *before], condition=goes_on)
        if not any(cell.doubt for cell in cells):
            break
        _set_wires(cells, before)  # What a pass puts in doubt is so from the start of the next.
    _set_wires(cells, last[len(inputs) :])
    _bind_each(converter, outputs, last)


HANDLERS.update(cond=_cond, while_loop=_while_loop)
