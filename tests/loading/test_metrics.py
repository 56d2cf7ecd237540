"""Metrics, against counting by hand."""

import numpy as np
import pytest

import oarlock as ol
from oarlock import metric, static
from tests.support import run

SCORES = np.random.default_rng(0).integers(0, 4, (12, 5)).astype("float32")  # With many ties.
LABELS = np.arange(12) % 5


def expected(k, rows=slice(None)):
    best = np.argsort(-SCORES[rows], kind="stable")[:, :k]
    return pytest.approx((best == LABELS[rows, None]).any(axis=1).mean())


@pytest.mark.parametrize("labels", [LABELS, LABELS[:, None].astype("int32"), np.eye(5)[LABELS]])
def test_accuracy_adds_up_over_batches(labels):
    top = metric.Accuracy((1, 3, 9))
    for rows in slice(2), slice(2, None):
        hits = top.compute(ol.to_tensor(SCORES[rows]), ol.to_tensor(labels[rows]))
        assert top.update(hits) == [expected(1, rows), expected(3, rows), 1]
    assert top.accumulate() == [expected(1), expected(3), 1]
    top.reset()
    assert top.accumulate() == [0, 0, 0]


def test_a_label_that_is_out_of_range_or_scores_nan_is_a_miss():
    scores = [[np.nan, 0], [1, 0], [1, 0], [-np.inf, np.inf]]
    assert metric.accuracy(scores, [0, -100, 2, 1], k=3).item() == 0.25


def test_accuracy_of_sequences():
    top = metric.Accuracy()
    top.update(top.compute(SCORES.reshape(3, 4, 5), LABELS.reshape(3, 4)))
    assert (top.name(), top.accumulate()) == (["acc"], expected(1))


def test_accuracy_in_a_program_and_a_saved_trace(tmp_path):
    with static.program_guard(static.Program(), static.Program()):
        result = metric.accuracy(static.data("x", [-1, 5]), static.data("y", [-1, 1], "int64"), 2)
        assert run(result, x=SCORES, y=LABELS[:, None]) == [expected(2)]
    specs = [static.InputSpec([None, None]), static.InputSpec([None], "int64")]
    ol.jit.save(ol.jit.to_static(lambda x, y: metric.accuracy(x, y, 2), specs), tmp_path / "top")
    loaded = ol.jit.load(tmp_path / "top")
    assert loaded(ol.to_tensor(SCORES), ol.to_tensor(LABELS)).item() == expected(2)


def test_accuracy_on_a_device(on_vault):
    assert metric.accuracy(ol.to_tensor(SCORES), ol.to_tensor(LABELS), 2).item() == expected(2)


def test_two_classes():
    chances, labels = np.array([0.1, 0.9, 0.8, 0.3, 0.8, 1, 0]), np.array([1, 1, 0, 1, 1, 0, 0])
    order = np.sign(chances[labels == 1, None] - chances[labels == 0])
    results = {metric.Precision: 2 / 4, metric.Recall: 2 / 4, metric.Auc: (order.mean() + 1) / 2}
    for kind, result in results.items():
        measure = kind()
        measure.update(ol.to_tensor(chances[:3]), ol.to_tensor(labels[:3, None]))
        measure.update(np.stack([1 - chances, chances], 1)[3:], labels[3:])
        assert measure.accumulate() == pytest.approx(result)
        measure.reset()
        assert measure.accumulate() == 0
    precision, recall = metric.Precision(), metric.Recall()
    for measure in precision, recall:
        measure.update([0.9, 0.2, 0.2], [1, 1, 0])
    assert (precision.accumulate(), recall.accumulate()) == (1, 0.5)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda: metric.accuracy(SCORES, LABELS[:1]), "for each row"),
        (lambda: metric.accuracy(SCORES, np.eye(12)), "for each row"),
        (lambda: metric.Accuracy().update(SCORES, LABELS), "result of compute"),
        (lambda: metric.Accuracy((0,)), "at least 1"),
        (lambda: metric.Auc("PR"), "ROC"),
        (lambda: metric.Auc().update([1.5], [1]), "from 0 to 1"),
        (lambda: metric.Recall().update([0.5], [1, 0]), "for 2 labels"),
    ],
)
def test_bad_input(call, words):
    with pytest.raises(ValueError, match=words):
        call()
