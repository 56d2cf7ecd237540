"""One trace for all lengths, and `explain` of it."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support import new_backend
from tests.support.models import Block


def kernels(function, x):
    with ol.profile() as profile:
        function(x)
    return {row.op: row.calls for row in profile.rows}


def test_one_trace_of_a_block_serves_all_lengths_and_fuses_alike():
    block, traces = Block(16), []
    once = ol.jit.to_static(lambda x: traces.append(1) or block(x), [InputSpec([None, "n", 16])])
    for_each = ol.jit.to_static(block.forward)
    with ol.no_grad():
        for shape in [(1, 1), (2, 7), (1, 130), (3, 0), (0, 2), (2, 7)]:
            x = ol.randn([*shape, 16])
            if x.size:
                np.testing.assert_allclose(once(x).numpy(), block(x).numpy(), atol=1e-5)
        for_each(x)
        assert kernels(once, x) == kernels(for_each, x)
        assert kernels(once, x)["fused_grouped_attention"] == 1
    assert len(traces) == 1


def test_gradients_flow_for_every_length():
    block = Block(16)
    traced = ol.jit.to_static(block.forward, [InputSpec([1, None, 16])])
    for length in (3, 5):
        x = ol.randn([1, length, 16])
        found, wanted = (
            ol.grad(run(x).square().sum(), block.parameters()) for run in (traced, block)
        )
        for first, second in zip(found, wanted, strict=True):
            np.testing.assert_array_equal(first.numpy(), second.numpy())


class Scaler(ol.nn.Layer):
    calls = 0

    @ol.jit.to_static(input_spec=[InputSpec(["n"], name="values"), {"shift": InputSpec(["n"])}])
    def forward(self, x, extra=None, factor=1):
        Scaler.calls += 1
        return x * factor if extra is None else x * factor + extra["shift"] + extra["other"]


def test_specs_are_nested_as_the_arguments_are():
    layer, Scaler.calls = Scaler(), 0
    for n in (1, 2, 3):
        x = ol.ones(n)
        assert layer(extra={"other": ol.ones(()), "shift": x}, x=x, factor=2).tolist() == [4] * n
        assert layer(np.ones(n, "float32")).tolist() == [1] * n
    assert Scaler.calls == 2
    for other in (copy.deepcopy(layer), pickle.loads(pickle.dumps(layer))):
        assert other(ol.ones(2)).shape == (2,)
        with pytest.raises(ValueError, match="'values' must be"):
            other(ol.ones([2, 2]))


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ([np.ones(2)], ValueError, r"'values' must be float32 of shape \('n',\).*got float64"),
        ([3], TypeError, "x must be a tensor, as its InputSpec says, got int"),
        ([ol.ones(2), [ol.ones(2)]], TypeError, "extra must be nested as its input_spec is"),
        ([ol.ones(2), {"shift": ol.ones(1)}], ValueError, r"shift.*where n is 2, got .*\(1,\)"),
    ],
)
def test_a_call_must_fit(arguments, error, message):
    with pytest.raises(error, match=message):
        Scaler()(*arguments)


@pytest.mark.parametrize("shape", [[-2], [""], ["a b"], [1.5], "n", 3])
def test_a_bad_shape_is_refused(shape):
    with pytest.raises((TypeError, ValueError)):
        InputSpec(shape)


def test_a_spec_describes_itself():
    spec = InputSpec([None, -1, "n", 3], "int64", "ids")
    assert (spec.shape, spec.dtype, spec.name) == ([-1, -1, "n", 3], ol.int64, "ids")
    assert InputSpec.from_tensor(np.ones(2)) == InputSpec([2], "float64") != spec
    with pytest.raises(TypeError, match="input_spec must be a list"):
        ol.jit.to_static(abs, spec)


def test_explain_shows_the_graph_and_runs_nothing():
    weight, state = ol.ones([4, 4]), ol.zeros(())

    def function(x):
        state.add_(1)
        return F.relu(x @ (weight * 2)).reshape([-1])

    found = ol.explain(ol.jit.to_static(function, [InputSpec(["n", 4])]), ol.ones([2, 4]))
    assert (found.backend, found.fallbacks, state.item()) == ("cpu_cpp", (), 0)
    assert [item.op for item in found.others] == ["add", "multiply", "fused_linear"]
    lines = repr(found).splitlines()
    assert any("multiply" in line and line.endswith("# cpu_cpp, folded") for line in lines)
    assert any("float32[4*n] = reshape" in line for line in lines)


def test_explain_names_what_falls_back():
    backend = new_backend()
    backend.kernel("exp", dtypes=["float32"])(np.exp)
    traced = ol.jit.to_static(lambda x: x.exp().sort())
    x = ol.ones(2)
    with ol.use_backend(backend.name):
        found = ol.explain(traced, x)
    assert [(item.op, item.backend) for item in found.fallbacks] == [("sort", "cpu_cpp")]
    assert f"# {backend.name}\n" in found.graph and "# cpu_cpp (fallback)" in found.graph
    with ol.use_backend(backend.name, fallback="error"):
        found = ol.explain(traced, x)
    assert found.backend is None and "# cannot run" in found.graph
