"""What the traces of a function hold is bounded in bytes."""

import gc

import numpy as np
import pytest

import oarlock as ol
from oarlock._jit import function as jit_function
from oarlock._passes import folding
from oarlock.jit import to_static
from tests.support.traces import counted

LENGTHS = range(100, 140)  # A mask of each takes 2.3 MB in all.
BUDGET = 200_000


def held_bytes(traced):
    """Return the size of the masks that no run computes again."""
    held = 0
    for length in LENGTHS:
        traced(x := ol.ones(length))
        with ol.profile() as profile:
            traced(x)
        held += 4 * length**2 * ([row.op for row in profile.rows] == ["matmul"])
    return held


@pytest.fixture
def budget(monkeypatch):
    monkeypatch.setattr(folding, "_shared_budget", folding._Budget(BUDGET))


def test_folded_values_have_one_budget_and_give_it_back(budget):
    for _ in range(2):
        traced = to_static(lambda x: x @ ol.tril(ol.ones([len(x), len(x)])))
        assert 0 < held_bytes(traced) <= BUDGET
        del traced
        gc.collect()


def test_what_is_folded_from_a_weight_is_in_proportion_to_it(budget):
    table = ol.ones([140, 140])
    traced = to_static(lambda x: x @ ol.tril(table[: len(x), : len(x)]))
    assert BUDGET < held_bytes(traced) <= BUDGET + 4 * table.size * 4


def test_plans_share_what_they_fold_from_a_weight(budget):
    weight = ol.ones([300, 300])
    traced = to_static(lambda x: x @ ol.tril(weight))
    traced(ol.ones([1, 300]))
    gc.collect()
    with ol.profile() as profile:
        for rows in range(2, 12):
            traced(ol.ones([rows, 300]))
    assert "tril" not in {row.op for row in profile.rows}


def test_traces_that_copy_arrays_are_dropped_by_their_size(monkeypatch):
    monkeypatch.setattr(jit_function, "MOST_CONSTANT_BYTES", 10 * 4 * 140**2)
    traced, traces = counted(lambda x: x @ ol.asarray(np.tri(len(x), dtype="float32")))
    for length in [*LENGTHS, *LENGTHS[-10:]]:
        assert traced(ol.ones(length))[0].item() == length
    assert len(traces) == len(LENGTHS) and len(traced._variants) < 12
