"""Losses, activations and layers beside PyTorch's, eagerly and in a program."""

import math

import numpy as np
import pytest
import torch
import torch.nn.functional as T

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F
from tests.support import assert_values, leaf

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(0, 3, (6, 4, 5))
SHARES = RANDOM.dirichlet([1] * 5, (6, 4))
LABELS = RANDOM.integers(4, size=(6, 5))
WEIGHT = RANDOM.uniform(1, 2, 5)
t, u = ol.to_tensor, torch.tensor

# Each takes X, and then the arrays that follow.
CASES = {
    "relu": (nn.ReLU(), T.relu),
    "gelu": (nn.GELU(), T.gelu),
    "gelu_tanh": (nn.GELU(True), lambda x: T.gelu(x, approximate="tanh")),
    "sigmoid": (nn.Sigmoid(), T.sigmoid),
    "tanh": (nn.Tanh(), T.tanh),
    "silu": (nn.Silu(), T.silu),
    "leaky_relu": (nn.LeakyReLU(0.2), lambda x: T.leaky_relu(x, 0.2)),
    "elu": (nn.ELU(0.5), lambda x: T.elu(x, 0.5)),
    "softplus": (nn.Softplus(2, 5), lambda x: T.softplus(x, 2, 5)),
    "softmax": (nn.Softmax(1), lambda x: T.softmax(x, 1)),
    "log_softmax": (nn.LogSoftmax(), lambda x: T.log_softmax(x, -1)),
    "flatten": (nn.Flatten(), lambda x: x.flatten(1)),
    "max_pool": (
        lambda x: nn.MaxPool2D(3, 2, 1)(x[None]),
        lambda x: T.max_pool2d(x[None], 3, 2, 1),
    ),
    "avg_pool": (lambda x: nn.AvgPool2D(2)(x[None]), lambda x: T.avg_pool2d(x[None], 2)),
    "adaptive": (
        lambda x: nn.AdaptiveAvgPool2D(3)(x[None]),
        lambda x: T.adaptive_avg_pool2d(x[None], 3),
    ),
    "mse": (nn.MSELoss(), T.mse_loss, SHARES),
    "mse_sum": (nn.MSELoss("sum"), torch.nn.MSELoss(reduction="sum"), SHARES),
    "bce": (nn.BCEWithLogitsLoss(), T.binary_cross_entropy_with_logits, SHARES),
    "bce_weighted": (
        nn.BCEWithLogitsLoss(t(WEIGHT), "none", t(WEIGHT**2)),
        torch.nn.BCEWithLogitsLoss(u(WEIGHT), reduction="none", pos_weight=u(WEIGHT**2)),
        SHARES,
    ),
    "entropy": (nn.CrossEntropyLoss(axis=1), T.cross_entropy, LABELS),
    "entropy_column": (
        nn.CrossEntropyLoss(reduction="none", axis=1),
        lambda x, y: T.cross_entropy(x, y[:, 0].long(), reduction="none")[:, None],
        LABELS[:, None].astype("int32"),
    ),
    "entropy_of_all_kinds": (
        nn.CrossEntropyLoss(t(WEIGHT[:4]), 2, axis=1, label_smoothing=0.2),
        torch.nn.CrossEntropyLoss(u(WEIGHT[:4]), ignore_index=2, label_smoothing=0.2),
        LABELS,
    ),
    "entropy_soft": (
        nn.CrossEntropyLoss(soft_label=True, label_smoothing=0.2),
        lambda x, y: T.cross_entropy(x.mT, y.mT, label_smoothing=0.2),
        SHARES,
    ),
}


def eagerly(function, arrays):
    x = leaf(X)
    y = function(x, *map(t, arrays))
    return y.numpy(), ol.grad(y.sin(), x)[0].numpy()


def statically(function, arrays):
    feed = {f"input{i}": item for i, item in enumerate([X, *arrays])}
    with static.program_guard(static.Program()):
        x, *others = (static.data(name, [-1, *a.shape[1:]], a.dtype) for name, a in feed.items())
        x.stop_gradient = False
        y = function(x, *others)
        return static.Executor().run(None, feed, [y, *static.gradients(y.sin(), x)])


@pytest.mark.parametrize("run", [eagerly, statically])
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name, run):
    ours, theirs, *arrays = CASES[name]
    x = u(X, requires_grad=True)
    y = theirs(x, *map(u, arrays))
    y.sin().sum().backward()
    for found, expected in zip(run(ours, arrays), (y.detach(), x.grad), strict=True):
        np.testing.assert_allclose(found, expected.numpy(), 1e-9, 1e-12, strict=True)


def test_extremes_give_no_nan():
    x = leaf([-math.inf, -200, 200, math.inf])
    for function, values, slopes in [
        (F.silu, [0, 0, 200, math.inf], [0, 0, 1, 1]),
        (F.elu, [-1, -1, 200, math.inf], [0, 0, 1, 1]),
        (F.softplus, [0, 0, 200, math.inf], [0, 0, 1, 1]),
        (
            lambda x: F.binary_cross_entropy_with_logits(x, t([0, 1, 0, 1]), reduction="none"),
            [0, 200, 200, 0],
            [0, -1, 1, 0],
        ),
    ]:
        assert_values(function(x), values)
        assert_values(ol.grad(function(x), x)[0], slopes)
    masked = t([[0, -math.inf]])
    assert F.cross_entropy(masked, t([0])) == F.cross_entropy(
        masked, t([[1.0, 0]]), soft_label=True
    )


def test_a_batch_of_ignored_labels_costs_nothing():
    x = leaf([[1.0, 2]])
    loss = F.cross_entropy(x, t([-100]))
    assert loss.item() == 0 and ol.grad(loss, x)[0].tolist() == [[0, 0]]


def test_a_long_mean_in_half_precision():
    loss = F.cross_entropy(ol.zeros([100_000, 4], "float16"), ol.zeros([100_000], "int64"))
    assert loss.dtype is ol.float16 and loss.item() == pytest.approx(math.log(4), 1e-3)


@pytest.mark.parametrize("label", [3, -1, 2**40])
def test_a_label_out_of_range_raises(label, backend):
    with pytest.raises(IndexError, match=f"label {label} is out of range for 3 classes"):
        F.cross_entropy(ol.ones([2, 3]), t([0, label]))
    with pytest.raises(IndexError):
        F.one_hot(t([0, label]), 3)


def test_one_hot():
    assert_values(F.one_hot(t([[2], [0]], "uint8"), 3), [[[0, 0, 1]], [[1, 0, 0]]], "float32")


def test_dropout():
    ol.seed(0)
    x = leaf(np.ones((200, 500), np.float32))
    y = F.dropout(x, 0.75)
    assert set(y.numpy().flat) == {0, 4} and y.mean().item() == pytest.approx(1, abs=0.03)
    assert_values(ol.grad(y, x)[0], y.numpy())
    rows = F.dropout(x, 0.5, axis=0, mode="downscale_in_infer").sum(1)
    assert set(rows.tolist()) == {0, 500}
    assert F.dropout(x, 0.75, training=False) is x
    assert F.dropout(x, 0.75, training=False, mode="downscale_in_infer").max().item() == 0.25
    assert_values(F.dropout(t([math.inf, 1]), 1), [0, 0])


@pytest.mark.parametrize("sparse", [False, True])
def test_padding_is_zero_and_is_not_trained(sparse):
    table = nn.Embedding(3, 1, -1, sparse=sparse)
    assert table.weight[2].item() == 0
    table.weight.set_value(t([[1.0], [2], [3]]))
    found = table(np.array([2, 0, -1, 0]))
    found.backward()
    assert found.tolist() == [[0], [1], [0], [1]]
    assert table.weight.grad.numpy().tolist() == [[2], [0], [0]]


@pytest.mark.parametrize("kind", ["bool", "int64", "float32"])
def test_attention_is_pytorchs(kind):
    ours = nn.MultiHeadAttention(6, 2, kdim=5, vdim=4, bias_attr=False)
    theirs = torch.nn.MultiheadAttention(6, 2, bias=False, kdim=5, vdim=4, batch_first=True)
    weights = (ours.q_proj, ours.k_proj, ours.v_proj, ours.out_proj)
    for parameter, layer in zip(theirs.parameters(), weights, strict=True):
        parameter.data = u(layer.weight.numpy().T)
    inputs = [RANDOM.normal(size=(2, *shape)).astype("f") for shape in ((3, 6), (4, 5), (4, 4))]
    seen = np.tri(3, 4, dtype=bool)
    mask = np.where(seen, 0, -np.inf) if kind == "float32" else seen
    expected, _ = theirs(*map(u, inputs), attn_mask=u(~seen))
    found = ours(*map(t, inputs), t(mask, kind))
    np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), 1e-4, 1e-5)


def test_batch_norm_keeps_statistics_only_in_training():
    layer, x = nn.BatchNorm2D(1, 0.5, 0), t([0.0, 6]).reshape(2, 1, 1, 1)
    assert layer(x).flatten().tolist() == pytest.approx([-1, 1])
    assert layer.eval()(x).flatten().tolist() == pytest.approx([-1.5 / 5**0.5, 4.5 / 5**0.5])
    assert [item.tolist() for item in layer.buffers()] == [[1.5], [5]]


ROWS, IDS = ol.ones([4, 3]), ol.zeros([4], "int64")


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: F.cross_entropy(ROWS, ol.zeros([4])), TypeError, "soft_label=True"),
        (lambda: F.cross_entropy(ROWS, IDS[:3]), ValueError, r"label must have shape \(4,\)"),
        (lambda: F.cross_entropy(ROWS, IDS, soft_label=True), ValueError, "label must have shape"),
        (lambda: F.cross_entropy(ROWS, IDS, ol.ones([4])), ValueError, "weight must have shape"),
        (lambda: F.cross_entropy(ROWS, IDS, reduction="avg"), ValueError, "'mean' or 'sum'"),
        (lambda: F.cross_entropy(ROWS[:, :0], IDS), ValueError, "must have classes"),
        (lambda: F.mse_loss(ROWS[:, :1], ROWS[:, 0]), ValueError, "must broadcast to shape"),
        (lambda: F.binary_cross_entropy_with_logits(ROWS, IDS), ValueError, "must have shape"),
        (lambda: F.dropout(ROWS, math.nan), ValueError, "p must be finite"),
        (lambda: F.dropout(ROWS, axis=2), ol.AxisError, "axis"),
        (lambda: F.one_hot(ROWS, 3), TypeError, "integers"),
        (lambda: ol.set_rng_state([1]), ValueError, "two ints"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
