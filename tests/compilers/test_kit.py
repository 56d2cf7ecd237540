"""The conformance kit passes a right compiler, and catches each fault that is planted in one."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from oarlock import plugin
from oarlock.testing import Case, check_backend
from tests.support.compilers import interpreter, new_compiler

OPS = "add subtract multiply exp abs negative sum take relu matmul permute_dims getitem".split()


def checked(build, ops=None, dtypes="float32", supported=OPS, limits=None, **options):
    spy = new_compiler(build, supports=lambda node: node.op in supported, **options)
    spy.backend.limits = limits or plugin.Limits()
    return check_backend(spy.name, ops=ops, dtypes=dtypes, quick=True, jobs=0)


def rewriting(change):
    """`change` gives the nodes that the engine runs."""
    return lambda graph: interpreter(replace(graph, nodes=change(graph)))


def test_every_op_means_what_its_view_says():
    spy = new_compiler(open_lengths=True)
    report = check_backend(spy.name, dtypes="float32", quick=True, jobs=0)
    report.assert_passed()
    passed = {item.op: item.cases for item in report.compiled}
    assert {"conv2d", "reshape", "svd", "cross_entropy"} < passed.keys()
    assert passed["random graphs"] == 20 and f"{len(passed)} passed, 0 failed" in repr(report)
    assert max(len(graph.outputs) for graph in spy.graphs[-20:]) > 1
    assert any(x.kind == "number" for graph in spy.graphs for x in graph.inputs)


def swapping_operands(graph):
    def swapped(node):
        return replace(node, operands=dict(zip("yx", node.operands.values(), strict=True)))

    return [swapped(node) if node.op == "subtract" else node for node in graph.nodes]


def caching_results(graph):
    kept, engine = [], interpreter(graph)
    return lambda *inputs: kept or kept.extend(engine(*inputs)) or kept


def rounding_weights(graph):
    weights = {x: x.data.astype("float16").astype(x.dtype.name) for x in graph.weights}
    engine = interpreter(replace(graph, inputs=(*graph.inputs, *weights), weights=()))
    return lambda *inputs: engine(*inputs, *weights.values())


def wrapping_indices(graph):
    engine = interpreter(graph)
    axis = graph.nodes[-1].attributes["axis"]

    def run(x, *indices):
        length = x.shape[axis] if x.ndim > 1 and len(graph.nodes) == 1 else 2**40
        return engine(x, *(i % (length if x.ndim > 1 else x.size or 1) for i in indices))

    return run


@pytest.mark.parametrize(
    ("build", "op", "words"),
    [
        (rewriting(swapping_operands), "subtract", "the result has"),
        (caching_results, "exp", "on other inputs"),
        (rounding_weights, "matmul", "with weights"),
        (wrapping_indices, "take", "it must raise"),
        (lambda graph: lambda x: [np.fmax(x, 0)], "relu", "not nan"),
        (lambda graph: lambda x: [x.ravel()], "abs", "must be float32 of shape (3, 4)"),
        (lambda graph: 1 / 0, "add", "ZeroDivisionError"),
    ],
)
def test_a_fault_in_one_op(build, op, words):
    (failure,) = checked(build, op).failures
    assert failure.op == op and words in failure.message and "as compiled" in str(failure)
    with pytest.raises((AssertionError, ValueError, ZeroDivisionError)):
        exec(failure.snippet)


def overwriting_shared_values(graph):
    """It works in place on a result, whoever else reads that."""
    nodes, made, renamed = [], set(), {}
    for node in graph.nodes:
        operands = {name: renamed.get(x, x) for name, x in node.operands.items()}
        nodes.append(replace(node, operands=operands))
        if node.op in ("abs", "negative", "relu") and node.inputs[0] in made:
            renamed[node.inputs[0]] = node.outputs[0]
        made.update(node.outputs)
    return nodes


def reversing_outputs(graph):
    engine = interpreter(graph)
    return lambda *inputs: engine(*inputs)[::-1]


def fixing_lengths(graph):
    engine, first = interpreter(graph), []

    def run(*inputs):
        first.append([x.shape for x in inputs])
        return engine(*(np.resize(x, shape) for x, shape in zip(inputs, first[0], strict=True)))

    return run


def check_graphs(backend, count=20):
    for seed in range(count):
        Case(backend, "random graphs", "float32", (), index=seed, compiled=True).check()


def test_a_fault_that_only_graphs_show():
    (failure,) = checked(rewriting(overwriting_shared_values)).failures
    assert failure.op == "random graphs" and "of `v0: [7, " in failure.message
    with pytest.raises(AssertionError):
        exec(failure.snippet)


@pytest.mark.parametrize("build", [reversing_outputs, fixing_lengths])
def test_graphs_have_several_outputs_and_lengths(build):
    with pytest.raises((AssertionError, ValueError), match=r"in run \d of|result \d must be"):
        check_graphs(new_compiler(build, open_lengths=True).name)


def test_what_it_declines_is_no_pass():
    report = checked(interpreter, "sort")
    assert (report.status, report.reason) == ("unchecked", "it declined every case")
    with pytest.raises(ValueError, match="no compiler that takes"):
        Case(report.backend, "sort", "float32", (3,), compiled=True).check()


@pytest.mark.parametrize("index_bits", [32, 64])
def test_a_devices_compiler(new_device, index_bits):
    backend = new_device()
    build = partial(interpreter, place=backend.place)
    limits, supported = plugin.Limits(index_bits=index_bits), ["add", "take", "argmax", "reshape"]
    report = checked(build, supported, ["float32", "int32"], supported, limits, backend=backend)
    report.assert_passed()
    assert {item.op for item in report.compiled} == set(supported)
    check_graphs(backend.name, 2)


@pytest.mark.parametrize(
    ("op", "formula", "is_allowed"),
    [
        ("negative", lambda x: 0 - x, True),
        ("sigmoid", lambda x: np.tanh(x / 2) / 2 + 0.5000005, True),
        ("silu", lambda x: x / (1 + np.exp(-x)), True),
        ("sigmoid", lambda x: np.tanh(x / 2) / 2 + 0.50001, False),
        ("sigmoid", lambda x: np.nan_to_num(np.tanh(x / 2) / 2 + 0.5), False),
        ("negative", lambda x: x - 2 * x, False),
    ],
)
def test_fast_math_allows_what_it_says_and_no_more(op, formula, is_allowed):
    def build(graph):
        return np.errstate(all="ignore")(lambda x: [formula(x)])

    assert checked(build, op, supported=[op]).status == "failed"
    report = checked(build, op, supported=[op], limits=plugin.Limits(fast_math=True))
    assert (report.status == "passed") == is_allowed and "uses fast math" in repr(report)
