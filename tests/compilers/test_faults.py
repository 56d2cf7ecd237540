"""A compiler that fails gives an error that names it and the part, or falls back."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import jit, plugin
from oarlock.static import InputSpec
from tests.support.compilers import interpreter, new_compiler


def raising(*_):
    raise RuntimeError("the chip is on fire")


def returning(change):
    return lambda graph: lambda x: change(x * 2 + 1)


FAULTS = {
    "failed to build it: RuntimeError: the chip is on fire": raising,
    "must return a function, got None": lambda graph: None,
    "failed to run it: RuntimeError: the chip is on fire": lambda graph: raising,
    "must return 1 results, got 2": returning(lambda y: [y, y]),
    "must return 1 results, got 0": returning(lambda y: []),
    "a sequence of results, got ndarray": returning(lambda y: y),
    "a sequence of results, got NoneType": returning(lambda y: None),
    "result 0 must be a NumPy array, got list": returning(lambda y: [y.tolist()]),
    r"float32 of shape \(3,\), got float32 of shape \(2,\)": returning(lambda y: [y[1:]]),
    r"float32 of shape \(3,\), got float64": returning(lambda y: [y.astype(float)]),
    "read-only": lambda graph: lambda x: [np.add(x, 1, out=x)],
}


@pytest.mark.parametrize("open_lengths", [False, True])
@pytest.mark.parametrize("words", FAULTS)
def test_a_fault_follows_the_policy(words, open_lengths):
    spy, x = new_compiler(FAULTS[words], open_lengths=open_lengths), ol.arange(3.0)
    traced = jit.to_static(lambda x: x * 2 + 1, [InputSpec([None])])
    named = rf"part 1 \(multiply, add\) .*the {spy.name} compiler .*{words}"
    with spy.chosen("error"):
        with pytest.raises(ol.NoKernelError, match=named) as caught:
            traced(x)
        assert caught.value.__cause__ is not None and ol.explain(traced, x).backend is None
    with spy.chosen("warn"), pytest.warns(ol.FallbackWarning) as warnings:
        assert traced(x).tolist() == [1, 3, 5]
    assert any(spy.name in str(x.message) and "part 1" in str(x.message) for x in warnings)
    with spy.chosen("allow"), ol.profile() as recording:
        builds = len(spy.graphs)
        assert traced(x).tolist() == traced(x).tolist() == [1, 3, 5]
        assert len(spy.graphs) == builds + 1
        (fallback,) = ol.explain(traced, x).fallbacks
    assert fallback.op == "part 1 (multiply, add)" and "failed to" in repr(fallback)
    (row,) = (row for row in recording.tree if row.op == "part 1")
    assert row.fallbacks == 4 and {part.op for part in row.parts} == {"multiply", "add"}
    assert x.tolist() == [0, 1, 2]


def test_a_bad_index_raises_as_it_does_eagerly_and_the_engine_stays():
    spy = new_compiler()
    traced, x = jit.to_static(lambda x, i: ol.take(x, i) + 1), ol.arange(3.0)
    with spy.chosen("allow"):
        with pytest.raises(IndexError):
            traced(x, ol.asarray([7]))
        with ol.profile() as recording:
            assert traced(x, ol.asarray([2])).tolist() == [3]
        assert not ol.explain(traced, x, ol.asarray([2])).fallbacks
    assert [row.op for row in recording.rows] == ["part 1"]


def test_an_interrupted_build_is_made_again():
    def build(graph):
        if len(spy.graphs) == 1:
            raise KeyboardInterrupt
        return interpreter(graph)

    spy, traced = new_compiler(build), jit.to_static(lambda x: x + 1)
    with spy.chosen():
        with pytest.raises(KeyboardInterrupt):
            traced(ol.asarray([1]))
        assert traced(ol.asarray([1])).tolist() == [2]


def test_what_supports_raises_reaches_the_caller():
    spy = new_compiler(supports=raising)
    with spy.chosen("allow"), pytest.raises(RuntimeError, match="on fire") as caught:
        jit.to_static(lambda x: x + 1)(ol.ones([1]))
    assert f"{spy.name} compiler's `supports`" in caught.value.__notes__[0]


def test_results_may_be_numpy_scalars_or_lie_anyhow():
    def build(graph):
        unaligned = np.zeros(25, "uint8")[1:].view("float32").reshape(2, 3)
        return lambda x: [x.sum(), np.asfortranarray(-x), np.exp(x, out=unaligned)]

    x = ol.randn([2, 3])
    with new_compiler(build).chosen():
        results = jit.to_static(lambda x: (x.sum(), -x, x.exp()))(x)
    for got, wanted in zip(results, (x.sum(), -x, x.exp()), strict=True):
        assert got.strides == wanted.strides and ol.allclose(got, wanted, atol=1e-6)


def test_a_device_engine_must_return_tensors_there(new_device):
    backend = new_device()
    spy = new_compiler(lambda graph: lambda x: [x.to("cpu")], backend=backend)
    with spy.chosen(), pytest.raises(ol.NoKernelError, match=r"must be a tensor on .* one on cpu"):
        jit.to_static(lambda x: -x)(ol.asarray([1.0], device=backend.place))


@pytest.mark.parametrize(
    "options", [{"supports": {"add"}}, {"open_lengths": "yes"}, {"most_builds": 0}]
)
def test_bad_options_are_refused(options):
    backend = plugin.registry.backend(f"bad_{next(iter(options))}")
    with pytest.raises((TypeError, ValueError), match=f"'{backend.name}': {next(iter(options))}"):
        backend.compiler(**{"supports": bool} | options)(interpreter)


def test_a_backend_has_one_compiler():
    with pytest.raises(ValueError, match="already has a compiler"):
        new_compiler(backend=new_compiler().backend)
