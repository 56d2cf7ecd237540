"""Activations, losses and distances beside PyTorch's, in every mode."""

import copy
import math
from functools import partial

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import oarlock as ol
from oarlock import nn
from oarlock.nn import functional as F
from tests.support import leaf
from tests.support.every_mode import assert_in_every_mode

RANDOM = np.random.default_rng(0)
X, Y, Z = RANDOM.normal(0, 3, (3, 5, 4, 6))
P, Q = RANDOM.uniform(0.05, 0.95, (2, 5, 4, 6))
SIGNS = RANDOM.choice([-1, 1], X.shape)
CLASSES = RANDOM.integers(4, size=(5, 6))
t, u = ol.to_tensor, torch.tensor
WEIGHT = [1.0, 2, 0.5, 3]


def focal(x, y, n):
    right = y * x.sigmoid() + (1 - y) * (1 - x.sigmoid())
    entropy = T.binary_cross_entropy_with_logits(x, y, reduction="none")
    return (entropy * (1 - right) ** 1.5 * (0.3 * y + 0.7 * (1 - y)) / n).sum()


def mask(lengths, count):
    return (torch.arange(count) < lengths[..., None]).float()


# Ours, PyTorch's, and the inputs if they are not X.
CASES = {
    "relu6": (nn.ReLU6(), T.relu6),
    "swish": (nn.Swish(), T.silu),
    "mish": (nn.Mish(), T.mish),
    "hardswish": (nn.Hardswish(), T.hardswish),
    "hardsigmoid": (nn.Hardsigmoid(), T.hardsigmoid),
    "tanhshrink": (nn.Tanhshrink(), T.tanhshrink),
    "softsign": (nn.Softsign(), T.softsign),
    "log_sigmoid": (nn.LogSigmoid(), T.logsigmoid),
    "selu": (nn.SELU(), T.selu),
    "celu": (nn.CELU(0.5), torch.nn.CELU(0.5)),
    "glu": (nn.GLU(1), torch.nn.GLU(1)),
    "hardtanh": (nn.Hardtanh(-2, 3), torch.nn.Hardtanh(-2, 3)),
    "hardshrink": (nn.Hardshrink(1), torch.nn.Hardshrink(1)),
    "softshrink": (nn.Softshrink(1), torch.nn.Softshrink(1)),
    "thresholded": (nn.ThresholdedReLU(2, -1), torch.nn.Threshold(2, -1)),
    "maxout": (nn.Maxout(3, -1), lambda x: T.max_pool1d(x, 3)),
    "prelu": (lambda x, w: F.prelu(x, w[0]), lambda x, w: T.prelu(x, w[0]), X, P[..., 0]),
    "prelu_last": (
        lambda x, w: F.prelu(x, w[0], "NLC"),
        lambda x, w: T.prelu(x.mT, w[0]).mT,
        X,
        P[0],
    ),
    "l1": (nn.L1Loss(), T.l1_loss, X, Y),
    "square": (F.square_error_cost, torch.nn.MSELoss(reduction="none"), X, Y),
    "huber": (nn.SmoothL1Loss("none", 2), torch.nn.HuberLoss("none", 2), X, Y),
    "smooth": (nn.SmoothL1Loss(delta=2, is_huber=False), torch.nn.SmoothL1Loss(beta=2), X, Y),
    "bce": (nn.BCELoss(), T.binary_cross_entropy, P, Q),
    "bce_weighted": (
        lambda x, y: F.binary_cross_entropy(x, y, t(WEIGHT)[:, None], "none"),
        torch.nn.BCELoss(u(WEIGHT)[:, None], reduction="none"),
        P,
        Q,
    ),
    "log_loss": (
        lambda x, y: F.log_loss(x, y, 0.1),
        lambda x, y: -y * (x + 0.1).log() - (1 - y) * (1.1 - x).log(),
        P,
        Q,
    ),
    "focal": (
        lambda x, y, n: F.sigmoid_focal_loss(x, y, n, 0.3, 1.5),
        focal,
        X,
        P,
        np.array([40.0]),
    ),
    "nll": (nn.NLLLoss(reduction="none"), torch.nn.NLLLoss(reduction="none"), X, CLASSES),
    "nll_weighted": (
        lambda x, y: F.nll_loss(x, y, t(WEIGHT), 2),
        torch.nn.NLLLoss(u(WEIGHT), ignore_index=2),
        X,
        CLASSES,
    ),
    "kl": (nn.KLDivLoss("batchmean"), torch.nn.KLDivLoss(reduction="batchmean"), X, P),
    "kl_log": (
        nn.KLDivLoss("none", True),
        torch.nn.KLDivLoss(reduction="none", log_target=True),
        X,
        -P,
    ),
    "soft_margin": (nn.SoftMarginLoss(), lambda x, y: T.soft_margin_loss(x, y.float()), X, SIGNS),
    "ranking": (nn.MarginRankingLoss(0.5), torch.nn.MarginRankingLoss(0.5), X, Y, SIGNS),
    "hinge": (nn.HingeEmbeddingLoss(2), torch.nn.HingeEmbeddingLoss(2), X, SIGNS),
    "cosine_embedding": (
        nn.CosineEmbeddingLoss(-0.2),
        torch.nn.CosineEmbeddingLoss(-0.2),
        X[0],
        Y[0],
        np.array([1, -1, -1, 1]),
    ),
    "triplet": (
        nn.TripletMarginLoss(2, 3, swap=True),
        torch.nn.TripletMarginLoss(2, 3, swap=True),
        X[0],
        Y[0],
        Z[0],
    ),
    "cosine": (nn.CosineSimilarity(), T.cosine_similarity, X, Y[:, :1]),
    "distance": (
        nn.PairwiseDistance(1, 0.1, True),
        torch.nn.PairwiseDistance(1, 0.1, True),
        X,
        Y,
    ),
    "label_smooth": (F.label_smooth, lambda x: 0.9 * x + 0.1 / 6, P),
    "prior": (
        lambda x, prior: F.label_smooth(x, prior, 0.2),
        lambda x, prior: 0.8 * x + 0.2 * prior,
        P,
        Q[0, :1],
    ),
    "mask": (
        lambda x, n: (x * F.sequence_mask(n, x.shape[0]), F.sequence_mask(n, dtype="float32")),
        lambda x, n: (x * mask(n, 5), mask(n, 3)),
        X[:, 0, 0],
        np.array([2, 0, 3]),
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_beside_pytorch(name, tmp_path, vault):
    ours, twin, *arrays = CASES[name]
    assert_in_every_mode(
        lambda: copy.copy(ours) if isinstance(ours, nn.Layer) else ours,
        twin,
        arrays or [X],
        tmp_path,
        vault,
    )


def test_layers_pass_on_their_weights():
    assert nn.NLLLoss(t([2.0, 3]), 0, "sum")(-ol.ones([2, 2]), t([0, 1])).item() == 3
    assert nn.BCELoss(t([2.0]), "none")(ol.zeros(1), ol.ones(1)).tolist() == [200]


def test_prelu_trains_its_slopes(tmp_path, vault):
    assert nn.PReLU(2, 0.5).state_dict()["_weight"].tolist() == [0.5, 0.5]
    state = {"_weight": np.array(WEIGHT, "float32")}
    twin = partial(T.prelu, weight=u(WEIGHT))
    assert_in_every_mode(lambda: nn.PReLU(4), twin, [X], tmp_path, vault, state)
    (layer := nn.PReLU())(t([-2.0, 5, -1])).sum().backward()
    assert layer._weight.grad.tolist() == [-3]


@pytest.mark.parametrize(
    ("function", "ends"),
    [
        (F.mish, [0, math.inf]),
        (F.softsign, [-1, 1]),
        (F.log_sigmoid, [-math.inf, 0]),
        (F.celu, [-1, math.inf]),
        (F.relu6, [0, 6]),
        (F.hardshrink, [-math.inf, math.inf]),
        (F.softshrink, [-math.inf, math.inf]),
        (F.thresholded_relu, [0, math.inf]),
    ],
)
@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_activations_at_the_ends(function, ends, dtype):
    result = function(t([-math.inf, math.inf, math.nan], dtype))
    np.testing.assert_array_equal(result.numpy(), np.array([*ends, math.nan], dtype), strict=True)
    x = leaf([-6e4, 0, 6e4], dtype)
    assert ol.grad(function(x), x)[0].isfinite().all()


def test_certain_probabilities_give_finite_losses_and_gradients():
    x = leaf([-200.0, -90, 200, 200, -200])
    losses = F.binary_cross_entropy(F.sigmoid(x), t([1.0, 0, 0, 1, 0]), reduction="none")
    focal = F.sigmoid_focal_loss(x, t([1.0, 0, 0, 1, 0]), gamma=0.5)
    assert losses.tolist() == [100, 0, 100, 0, 0]
    assert ol.grad(losses.sum() + focal, x)[0].isfinite().all()
    assert F.binary_cross_entropy(t([1.5]), t([1.0])).isnan()
    assert F.kl_div(t([-math.inf, -1]), t([0.0, 1]), "none").tolist() == [0, 1]


def test_a_zero_vector_is_like_no_other():
    x = leaf([[0.0, 0]])
    cosine = F.cosine_similarity(x, t([[1.0, 2]]))
    assert cosine.tolist() == [0]
    assert ol.grad(cosine, x)[0].isfinite().all()


def test_half_precision_need_hold_only_the_result():
    loss = F.smooth_l1_loss(t([400, 0], "float16"), t([0, 0], "float16"), delta=500)
    assert (loss.item(), loss.dtype) == (40000, ol.float16)
    assert F.l1_loss(t([1], "uint8"), t([3], "uint8")).item() == 2


def test_gumbel_softmax_draws_from_the_softmax():
    ol.seed(0)
    x = leaf(np.log([[0.1], [0.6], [0.3]]).repeat(4000, 1), "float32")
    drawn = F.gumbel_softmax(x, 0.5, hard=True, axis=0)
    assert set(drawn.flatten().tolist()) == {0, 1}
    np.testing.assert_allclose(drawn.mean(1).numpy(), [0.1, 0.6, 0.3], atol=0.03)
    ol.seed(0)
    soft = F.gumbel_softmax(x, 0.5, axis=0)
    assert ol.grad(drawn[0], x)[0].tolist() == ol.grad(soft[0], x)[0].tolist()


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: F.glu(ol.ones(3)), ValueError, "multiple of 2"),
        (lambda: F.maxout(ol.ones([1, 3]), 0), ValueError, "groups"),
        (lambda: F.prelu(ol.ones([2, 3]), ol.ones(2)), ValueError, "each channel"),
        (lambda: nn.PReLU(data_format="CHW"), ValueError, "data_format"),
        (lambda: F.celu(ol.ones(3), 0), ValueError, "alpha"),
        (lambda: F.hardtanh(ol.ones(3), 2, 1), ValueError, "above max"),
        (lambda: F.softshrink(ol.ones(3), -1), ValueError, "threshold"),
        (lambda: F.gumbel_softmax(ol.ones(3), 0), ValueError, "temperature"),
        (lambda: F.l1_loss(ol.ones([3, 1]), ol.ones(3)), ValueError, "must broadcast"),
        (lambda: F.l1_loss(ol.ones(3), ol.ones(3), "max"), ValueError, "reduction"),
        (lambda: F.log_loss(ol.ones([3, 1]), ol.ones(3)), ValueError, "must have shape"),
        (lambda: F.nll_loss(ol.ones([1, 3]), t([-1])), IndexError, "3"),
        (lambda: F.nll_loss(ol.ones([1, 3]), t([1.0])), TypeError, "integers"),
        (lambda: F.sequence_mask(t([1]), 2.5), TypeError, "maxlen"),
        (lambda: F.label_smooth(ol.ones([2, 3]), ol.ones(2)), ValueError, "prior_dist"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call()


@pytest.mark.parametrize(("dtype", "gap"), [("float32", 18), ("float64", 40)])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_log_probability_near_zero_keeps_its_digits(anywhere, dtype, gap, axis):
    x = ol.asarray([[-gap] * 9 + [0], [0, 0] + [-math.inf] * 8], dtype)
    found = F.log_softmax(x.mT.clone() if axis == 0 else x, axis).max(axis).tolist()
    assert found == pytest.approx([-9 * math.exp(-gap), -math.log(2)], rel=1e-5, abs=0)
