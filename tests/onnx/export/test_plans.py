"""The graphs that passes have been over, with their fused ops, as a compiler backend gets them."""

import pytest

import oarlock as ol
from oarlock._base.nested import leaves
from oarlock._graph.ir import Block, ValueKind
from oarlock._jit.tracing import Trace
from oarlock._static.input_spec import symbolic_shape
from oarlock.onnx._export.models import can_export, to_model
from oarlock.static import InputSpec
from tests.onnx.export.test_example_models import MODELS
from tests.support.exported import noise, outputs_of, require_same, session_of


def planned(function, specs):
    """Return the optimised block, and the weights among its inputs."""
    trace = Trace(function, has_gradients=False)
    forms = [(symbolic_shape(x.shape), x.dtype, ol.CPUPlace(), False) for x in specs]
    trace.follow(function, lambda given: (given, {}), forms, False)
    with ol.no_grad():
        block = trace.optimized().body
    pairs = enumerate(zip(block.inputs[len(specs) :], trace.captured, strict=True))
    return block, {value: (f"weight_{i}", key.held) for i, (value, key) in pairs}


@pytest.mark.parametrize("make", MODELS)
def test_a_whole_plan(make):
    model, specs, calls = make()
    block, weights = planned(model, specs)
    assert any(node.op.name.startswith("fused_") for node in block.nodes)
    inputs = {value: f"x_{i}" for i, value in enumerate(block.inputs[: len(specs)])}
    names = [f"y_{i}" for i in range(len(block.results))]
    session = session_of(to_model(block, inputs, names, weights))
    for call in calls:
        with ol.no_grad():
            require_same(outputs_of(session, *call), model(*(x.clone() for x in call)), 2e-5)
    refused = [node for node in block.nodes if not can_export(node)]
    assert all(node.writes or node.op.name == "if_within" for node in refused)


def test_the_predicate_tells_which_nodes_are_taken():
    def function(x):
        inverse = ol.linalg.inv(x)
        x[0] = 1
        return ol.linalg.det(inverse), ol.linalg.det(x.astype("float64"))

    block, _ = planned(function, [InputSpec([3, 3])])
    found = [(node.op.name, can_export(node)) for node in block.nodes]
    wanted = {"inv": False, "setitem": False}.items()
    assert found == [*wanted, ("det", True), ("astype", True), ("det", False)]


def test_random_ops_stay_on_our_stream_when_nodes_are_taken_one_by_one():
    block, _ = planned(lambda x: ol.rand(x.shape), [InputSpec([3])])
    assert [(x.op.name, can_export(x)) for x in block.nodes] == [("draw", False), ("rand", False)]


def test_a_part_may_take_and_give_numbers():
    block, _ = planned(lambda x: x[: x.shape[0] // 2] * x.shape[0], [InputSpec([None])])
    length, *rest = block.nodes
    numbers = [
        x
        for x in leaves([n.outputs for n in rest], type(length.output))
        if x.kind is ValueKind.NUMBER
    ]
    inputs = {block.inputs[0]: "x", length.output: "n"}
    model = to_model(Block(rest, results=[*block.results, *numbers]), inputs, ["y", "half"])
    x = noise(5)
    require_same(outputs_of(session_of(model), x, 5), [x[:2] * 5, 2])
