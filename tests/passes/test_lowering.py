"""A plan expands decompositions once, so that a warm run asks a device for kernels alone."""

import itertools
from collections import Counter

import numpy as np
import pytest

import oarlock as ol
from oarlock import introspect
from oarlock._base.nested import leaves, mapped
from oarlock._declare.catalog import decomposition_on_devices
from oarlock._dispatch import discovery, routing
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support import call_for_all
from tests.support.idle_device import idle_device
from tests.support.models import Block, sentence_encoder

DECOMPOSED = [info for info in introspect.ops() if decomposition_on_devices(info, ol.float32)]
TOKENS = [InputSpec(["batch", "length"], "int64"), InputSpec(["batch", "length"])]


def outcome(function, *arguments):
    try:
        return [item.numpy() for item in function(*arguments)]
    except ol.NoKernelError:
        return None


@pytest.mark.parametrize("info", DECOMPOSED, ids=lambda info: info.name)
@pytest.mark.parametrize("is_open", [False, True])
def test_an_expanded_op_gives_what_it_gives_eagerly(on_vault, info, is_open):
    dtype = ol.float32 if ol.float32 in info.dtypes else info.dtypes[0]
    has_run = False
    for shape in [(), (5,), (3, 4), (2, 2, 3, 4), (3, 0)]:
        for sample in itertools.islice(info.samples(dtype, shape, device=on_vault), 3):
            tensors = leaves(tuple(sample), ol.Tensor)

            def function(*given, sample=sample):
                remaining = iter(given)
                call = mapped(tuple(sample), ol.Tensor, lambda _: next(remaining))
                return call_for_all(info, introspect.Sample(*call))

            specs = [InputSpec([None] * x.ndim if is_open else x.shape, x.dtype) for x in tensors]
            traced, wanted = ol.jit.to_static(function, specs), outcome(function, *tensors)
            # Eagerly, an empty result needs no kernel, even of an op that the device cannot run.
            if wanted is None or (is_open and 0 in shape and not has_run):
                continue
            has_run = True
            for _ in range(2):
                results = traced(*tensors)
                for result, array in zip(results, wanted, strict=True):
                    np.testing.assert_allclose(result.numpy(), array, 1e-6, 1e-6, strict=True)
                    assert result.strides == ol.empty(result.shape).strides or not result.size
                    result[...] = 0  # It is the caller's own.


def test_an_expanded_op_still_checks_its_open_lengths(on_vault):
    norm = ol.jit.to_static(lambda x: F.layer_norm(x, 3), [InputSpec([2, None])])
    norm(ol.ones([2, 3]))
    with pytest.raises(ValueError, match="normalized_shape must be the last lengths"):
        norm(ol.ones([2, 4]))
    least = ol.jit.to_static(lambda x: (F.softmax(x), x.min(1)), [InputSpec([2, None])])
    with pytest.raises(ValueError, match="must have elements"):
        least(ol.ones([2, 0]))


def test_models_give_the_same_on_a_device(vault):
    ids, mask = np.int64([[3, 1, 4, 1, 5], [9, 2, 6, 0, 0]]), np.float32([[1] * 5, [1, 1, 1, 0, 0]])
    wanted = sentence_encoder(2, 24, 4)
    block, x = Block(16), np.random.default_rng(0).normal(size=(2, 5, 16)).astype("float32")
    states = [block(ol.asarray(x[:, :length])).numpy() for length in (5, 2)]
    vectors = [wanted(ol.asarray(ids[:, :n]), ol.asarray(mask[:, :n])).numpy() for n in (5, 2)]
    ol.set_device(vault)
    try:
        with ol.use_backend("vault", fallback="error"), ol.no_grad():
            embed = ol.jit.to_static(sentence_encoder(2, 24, 4), TOKENS)
            ol.jit.to_static(block.to(vault), [InputSpec([None, None, 16])])
            for length, vector, state in zip((5, 2), vectors, states, strict=True):
                np.testing.assert_allclose(
                    embed(ids[:, :length], mask[:, :length]).numpy(), vector, atol=1e-5
                )
                np.testing.assert_allclose(block(x[:, :length]).numpy(), state, atol=1e-4)
    finally:
        ol.set_device("cpu")


@pytest.fixture
def counts():
    yield Counter()
    ol.set_device("cpu")


def refuse_routing(monkeypatch):
    def refuse(*_):
        raise AssertionError("a warm call entered Python to be routed")

    monkeypatch.setattr(routing, "options", refuse)


@pytest.mark.parametrize("specs", [None, TOKENS], ids=["known", "open"])
@pytest.mark.parametrize("strided", [True, False])
def test_a_warm_plan_only_launches(counts, monkeypatch, specs, strided):
    ol.set_device(idle_device(counts, strided))
    embed = ol.jit.to_static(sentence_encoder(2, 24, 4), specs)
    calls = [(ol.zeros([2, n], "int64"), ol.ones([2, n])) for n in (7, 9)]
    for call in calls:
        embed(*call)
    assert "decomposed" not in ol.explain(embed, *calls[0]).graph
    refuse_routing(monkeypatch)
    for call in calls:
        counts.clear()
        embed(*call)
        assert counts.keys() == {"allocate", "launch"}
        assert counts["allocate"] <= counts["launch"]


def test_lengths_as_tensors_stay_on_the_host(counts):
    def function(x):
        rows, columns = ol.shape(x)[0], ol.shape(x)[1]
        wide = x.reshape(ol.concat([ol.shape(x)[1:] // 2, ol.to_tensor([-1])]))
        return wide[: rows - 1].reshape([-1]), x.reshape([rows * columns])[x.numel() // 2 :]

    x = np.arange(24, dtype="float32").reshape(4, 6)
    traced = ol.jit.to_static(function, [InputSpec([None, None])])
    for part in (x, x[:3, :4].copy()):
        wanted = function(ol.asarray(part))
        assert [item.tolist() for item in traced(part)] == [item.tolist() for item in wanted]
    there = ol.asarray(x, device=idle_device(counts))
    counts.clear()
    traced(there)
    assert counts == {}


def test_an_eager_decomposition_is_routed_once_and_never_rehearsed(counts, monkeypatch):
    ol.set_device(idle_device(counts))
    first, second = ol.ones([3, 4]), ol.ones([5, 6])
    calls = []
    for x in (first, first, second):
        counts.clear()
        F.gelu(F.relu(x))
        calls.append(dict(counts))
        refuse_routing(monkeypatch)
    assert calls[0] == calls[1] == calls[2]
    assert calls[0]["allocate"] == calls[0]["launch"] + calls[0]["upload"]


def test_a_plan_takes_up_a_kernel_that_comes_later(counts):
    place = idle_device(counts)
    traced, x = ol.jit.to_static(F.gelu), ol.ones(3, device=place)
    traced(x)
    backend = next(item for item in discovery.all_backends() if item.name == place.kind)
    backend.kernel("gelu", dtypes=["float32"])(
        lambda x, *, approximate, out: counts.update(["new"])
    )
    counts.clear()
    traced(x)
    assert counts == {"allocate": 1, "new": 1}
