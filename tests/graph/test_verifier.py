"""The verifier, which conftest.py runs after each pass, finds what a faulty pass would leave."""

import pytest

import oarlock as ol
from oarlock._declare.catalog import OPS
from oarlock._graph.ir import Value
from oarlock._graph.verifier import MalformedGraphError, verify
from oarlock._passes import pipeline


@pytest.fixture
def graph(monkeypatch):
    seen = []
    monkeypatch.setattr(pipeline, "observers", [lambda graph, _: seen.append(graph)])
    ol.jit.to_static(lambda x: (x.sum(0).reshape([3, 1]) @ x[:1]).exp())(ol.ones([2, 3]))
    verify(seen[-1])
    return seen[-1]


FAULTS = {
    "reads a value that it does not have": lambda nodes: nodes.reverse(),
    "a block returns a value": lambda nodes: nodes.pop(),
    "gives a value that another gives": lambda nodes: nodes.append(nodes[-1]),
    "not what its output says": lambda nodes: setattr(nodes[-1].output, "shape", (9,)),
    "must have the arguments": lambda nodes: setattr(nodes[0], "op", OPS["exp"]),
    "is no declared op": lambda nodes: setattr(nodes[0], "op", type("Op", (), {"name": "sum"})),
    "does not share": lambda nodes: nodes[1].output.hand_memory_to(Value((), ol.float32)),
    "holds a tensor": lambda nodes: nodes[-1].set_arguments({"x": ol.ones(1)}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_a_fault_is_found(graph, message):
    FAULTS[message](graph.body.nodes)
    with pytest.raises(MalformedGraphError, match=message):
        verify(graph)
