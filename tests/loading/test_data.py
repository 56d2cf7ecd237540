"""Datasets, samplers, and what a loader makes of them."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import io, static
from tests.support import assert_values, run_python

TEN = list(range(10))


class Stream(io.IterableDataset):
    def __init__(self, count):
        self.count = count

    def __iter__(self):
        return iter(range(self.count))


def lists(loader):
    return [batch.tolist() for batch in loader]


def test_datasets_join_and_split():
    rows = io.TensorDataset([ol.arange(3), np.arange(3) * 2])
    assert [[int(field) for field in sample] for sample in rows] == [[0, 0], [1, 2], [2, 4]]
    assert list(io.ComposeDataset([[(1, 2), (3, 4)], "ab"])) == [(1, 2, "a"), (3, 4, "b")]
    joined = io.ConcatDataset(["ab", [], "c"])
    assert (list(joined), joined[-3], len(joined)) == (["a", "b", "c"], "a", 3)
    assert list(io.ChainDataset([Stream(2), Stream(1)])) == [0, 1, 0]
    assert list(io.Subset({0: "a", 2: "c"}, ol.to_tensor([2, 0]))) == ["c", "a"]
    for lengths, counts in ([3, 0, 7], [3, 0, 7]), ([0.25, 0.75], [3, 7]):
        parts = io.random_split(TEN, lengths)
        assert list(map(len, parts)) == counts
        assert sorted(io.ConcatDataset(parts)) == TEN


@pytest.mark.parametrize(
    "draw",
    [
        lambda: io.RandomSampler(range(50)),
        lambda: io.RandomSampler(range(5), True, 50),
        lambda: io.SubsetRandomSampler(ol.arange(50)),
        lambda: io.WeightedRandomSampler([1, 2, 3], 50),
        lambda: io.random_split(range(100), [50, 50])[0],
        lambda: next(io.DataLoader(range(50), batch_size=50, shuffle=True)()).tolist(),
    ],
)
def test_random_orders_follow_the_random_stream(draw):
    ol.seed(-1)
    first, state, second = list(draw()), ol.get_rng_state(), list(draw())
    assert first != second and len(first) == len(draw()) == 50
    ol.set_rng_state(state)
    assert list(draw()) == second
    ol.seed(-1)
    assert list(draw()) == first


def test_what_samplers_draw():
    ol.seed(0)
    assert sorted(io.RandomSampler(TEN)) == TEN
    assert list(io.RandomSampler([])) == []
    assert list(io.RandomSampler(TEN, num_samples=2, generator=iter([7, 3, 1]))) == [7, 3]
    assert sorted(io.SubsetRandomSampler([9, 4, 6])) == [4, 6, 9]
    assert sorted(io.WeightedRandomSampler([1, 0, 1e-9, 5], 3, False)) == [0, 2, 3]
    drawn = list(io.WeightedRandomSampler(ol.to_tensor([1.0, 0, 3]), 4000))
    np.testing.assert_allclose(np.bincount(drawn) / 4000, [0.25, 0, 0.75], atol=0.03)


@pytest.mark.parametrize("count", [0, 1, 10, 12])
@pytest.mark.parametrize("drop_last", [False, True])
def test_ranks_get_equal_shares_that_cover_the_data(count, drop_last):
    samplers = [
        io.DistributedBatchSampler(range(count), 3, 3, rank, True, drop_last) for rank in range(3)
    ]
    shares = [list(sampler) for sampler in samplers]
    assert len({tuple(map(len, share)) for share in shares}) == 1
    assert len(shares[0]) == len(samplers[0])
    seen = [index for share in shares for batch in share for index in batch]
    if drop_last:
        assert len(seen) == count // 9 * 9
    else:
        assert set(seen) == set(range(count)) and len(seen) < count + 3


def test_a_distributed_order_depends_on_the_epoch():
    assert list(io.DistributedBatchSampler(TEN, 3, 2, 1)) == [[3, 4, 5], [8, 9]]
    sampler = io.DistributedBatchSampler(TEN, 10, shuffle=True)
    first, second = list(sampler), list(sampler)
    sampler.set_epoch(1)
    assert first != second == list(sampler)


@pytest.mark.parametrize("dataset", [range(5), np.arange(5), ol.arange(5), Stream(5)], ids=type)
def test_batch_sizes(dataset):
    assert lists(io.DataLoader(dataset, batch_size=2)) == [[0, 1], [2, 3], [4]]
    assert lists(io.DataLoader(dataset, batch_size=2, drop_last=True)) == [[0, 1], [2, 3]]
    assert list(map(int, io.DataLoader(dataset, batch_size=None))) == [0, 1, 2, 3, 4]
    assert list(io.DataLoader(dataset, batch_size=4, collate_fn=len)) == [4, 1]


def test_fields_are_joined_one_by_one_on_the_place(vault):
    sample = {"x": (np.ones(2, "float16"), ol.ones([1]), 0.5), "ok": np.True_, "id": "a"}
    loader = io.DataLoader([sample] * 3, places=[vault], batch_sampler=[[0, 2]])
    (batch,) = loader
    assert (len(loader), batch["id"], batch["ok"].place) == (1, ["a", "a"], vault)
    assert_values(batch["ok"], [True, True], "bool")
    assert_values(batch["x"][0], [[1, 1], [1, 1]], "float16")
    assert_values(batch["x"][1], [[1], [1]], "float32")
    assert_values(batch["x"][2], [0.5, 0.5], "float64")


def test_a_batch_shares_no_memory_with_the_dataset():
    data = np.zeros((1, 2))
    next(iter(io.DataLoader(data, batch_size=None)))[0] = 1
    assert not data.any()


@pytest.mark.parametrize("num_workers", [0, 1])
def test_batches_feed_a_program(num_workers):
    dataset = io.TensorDataset([ol.arange(4.0), ol.arange(4)])
    with static.program_guard(static.Program(), static.Program()):
        x, y = static.data("x", [-1]), static.data("y", [-1], "int64")
        loader = io.DataLoader(dataset, [x, y], "cpu", False, batch_size=2, num_workers=num_workers)
        total, results = (x + y).sum(), []
        for feed in loader:
            assert not ol.in_dynamic_mode()
            results += static.Executor().run(None, feed, [total])
    assert results == [2, 10]


def collate(*samples):
    return lambda: io.default_collate_fn(samples)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (collate([np.ones(2)], [np.ones(3)]), ValueError, r"sample\[0\].*\(2,\) and \(3,\)"),
        (collate({"a": 1}, {"a": 1, "b": 2}), ValueError, "same keys"),
        (collate((1,), (1, 2)), ValueError, "same length"),
        (collate(1, "a"), ValueError, "same kind"),
        (collate({"a": None}), TypeError, r"sample\['a'\] is a NoneType"),
        (lambda: io.TensorDataset(ol.ones([2, 2])), TypeError, "expected a list"),
        (lambda: io.TensorDataset([[1], [1, 2]]), ValueError, r"\[1, 2\]"),
        (lambda: io.ConcatDataset([Stream(1)]), TypeError, "by index"),
        (lambda: io.ConcatDataset([TEN])[-11], IndexError, "-11"),
        (lambda: io.ChainDataset([TEN]), TypeError, "IterableDatasets"),
        (lambda: io.random_split(TEN, [3, 3]), ValueError, "add up to 10"),
        (lambda: io.random_split(TEN, [11, -1]), ValueError, "at least 0"),
        (lambda: io.RandomSampler(TEN, num_samples=11), ValueError, "11 of 10"),
        (lambda: io.WeightedRandomSampler([1, -1], 1), ValueError, "negative"),
        (lambda: io.WeightedRandomSampler([1, 0], 2, False), ValueError, "above 0"),
        (lambda: io.BatchSampler(TEN, TEN), ValueError, "either"),
        (lambda: io.BatchSampler(TEN, None, 4), TypeError, "shuffle must be True or False"),
        (lambda: io.DistributedBatchSampler(TEN, 1, 2, 2), ValueError, "below 2"),
        (lambda: io.DataLoader(TEN, 32), TypeError, "feed_list"),
        (lambda: io.DataLoader(iter(TEN)), TypeError, "by index"),
        (lambda: io.DataLoader(TEN, batch_size=0), ValueError, "batch_size"),
        (lambda: io.DataLoader(TEN, batch_size=None, shuffle=True), ValueError, "need a batch"),
        (lambda: io.DataLoader(TEN, batch_sampler=[], batch_size=2), ValueError, "the place of"),
        (lambda: io.DataLoader(Stream(1), shuffle=True), ValueError, "no shuffle"),
        (lambda: len(io.DataLoader(Stream(1))), TypeError, "not known"),
        (lambda: list(io.DataLoader(io.Dataset())), NotImplementedError, "__len__"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_importing_every_name_leaves_pythons_io():
    assert run_python("import io\nfrom oarlock import *\nprint(io.__name__)") == "io"
