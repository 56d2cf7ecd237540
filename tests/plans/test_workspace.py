"""The values that die within a run share memory, and nothing else does."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock._plans.lifetimes import transient_nodes
from oarlock._recording.intrinsics import item
from oarlock.jit import to_static
from oarlock.static import InputSpec

OPEN = [InputSpec(["n", 64])]


def tangle(x):
    """Values of several sizes, whose lifetimes overlap."""
    wide = ol.concat([x, x * 2], 1)
    sums = ol.cumsum(wide, 0)
    square = x @ x.T
    tall = ol.concat([ol.sort(sums, 1), wide], 0)
    return ol.cumsum(square, 1) @ sums, tall[1:], ol.cumsum(x, 1) + 1


def rows(count, seed=0):
    return ol.to_tensor(np.random.default_rng(seed).integers(-3, 4, (count, 64)).astype("float32"))


def assert_same(found, expected):
    for got, wanted in zip(found, expected, strict=True):
        np.testing.assert_array_equal(got.numpy(), wanted.numpy())


def test_only_what_dies_within_the_run_is_transient():
    weight = ol.ones([64, 64])
    traced = to_static(lambda x: ol.sort(ol.cumsum(x, 0) @ ol.tril(weight), 1)[1:])
    compiled = traced._compiled_for((rows(8),), {})[0]
    kernels = {x.op.name for x in transient_nodes(compiled.trace.optimized()) if not x.is_view}
    assert "matmul" in kernels and not {"tril", "sort"} & kernels


def test_later_runs_leave_results_alone_at_any_length():
    traced, lengths = to_static(tangle, OPEN), [*range(5, 45), *range(45, 5, -3)]
    results = [traced(rows(length, length)) for length in lengths]
    for length, found in zip(lengths, results, strict=True):
        assert_same(found, tangle(rows(length, length)))


def test_threads_run_one_plan_at_lengths_that_share_calls():
    def function(x, y):
        return *tangle(x), *tangle(y)

    traced = to_static(function, [*OPEN, None])

    def check(seed):
        given = rows(200 + seed % 5, seed), rows(220, -seed % 7)
        assert_same(traced(*given), function(*given))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(check, range(40)))


def test_a_kernel_that_fails_leaves_shared_calls_usable():
    traced = to_static(lambda x, table, ids: (x + 1, ol.take(table * 2, ids, 0)), [*OPEN])
    table, good, bad = rows(9), ol.asarray([1, 8]), ol.asarray([1, 9])
    for length in (3, 4, 3, 4, 5):
        assert_same(traced(rows(length), table, good)[1:], [table[good] * 2])
        with pytest.raises(IndexError):
            traced(rows(length), table, bad)


def test_a_key_that_moves_and_then_rests():
    def write(cache, x):
        cache[x.shape[0] : x.shape[0] + 1] = x[:1]
        return cache[: x.shape[0] + 1].sum(0), cache[x.shape[0] : x.shape[0] + 1] * 2

    traced, ours, theirs = to_static(write, [None, *OPEN]), rows(50), rows(50)
    for seed, length in enumerate([*range(1, 40), 7, 7, 7, 8, 7]):
        assert_same(traced(ours, rows(length, seed)), write(theirs, rows(length, seed)))
    assert_same([ours], [theirs])


@pytest.mark.parametrize("compare", [ol.equal, ol.not_equal, ol.less, ol.greater_equal])
def test_a_number_that_is_compared_for_a_branch_is_read_when_it_was(compare):
    def function(x, count, writes):
        is_met = compare(count, 3)
        if writes:
            count += 1
        return x * (1 + item(is_met))

    traced = to_static(function)
    for count in (2, 3, 4):
        for writes in (False, True):
            given = [(rows(2), ol.to_tensor(count), writes) for _ in range(2)]
            with ol.profile() as profile:
                found = traced(*given[0])
            assert_same([found], [function(*given[1])])
            assert (compare.__name__ in {row.op for row in profile.rows}) == writes


GROWTH = """
import re, oarlock as ol
def resident():
    return int(re.findall(r"VmRSS:\\s*(\\d+)", open("/proc/self/status").read())[0]) / 1024
def function(x):
    return ol.cumsum(ol.cumsum(ol.concat([x, x]), 0), 1).sum()
traced, x = ol.jit.to_static(function, [ol.static.InputSpec([None, 1024])]), ol.ones([2000, 1024])
traced(x)
before = resident()
for length in range(2000, 0, -90):
    traced(x[:length])
print(resident() - before)
"""


def test_shorter_lengths_need_no_more_memory():
    """In the allocator's size classes they would take over 100 MB."""
    environment = {**os.environ, "ASAN_OPTIONS": "detect_leaks=0:quarantine_size_mb=0"}
    assert float(subprocess.check_output([sys.executable, "-c", GROWTH], env=environment)) < 30
