"""All that the guide says the primitives give runs on them alone, forward and backward."""

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F

# Each is the arguments of one call. `t` makes a tensor that gets a gradient.
LINES, IMAGES, VOLUMES = "t(2, 4, 6)", "t(2, 4, 6, 6)", "t(2, 4, 4, 4, 4)"
PAIR, SIGNS, CLASSES = "t(3, 4), t(3, 4)", "t(3, 4).detach().sign()", "ol.asarray([0, 3, -100])"
CHANCES = "t(3, 4).sigmoid()"
BY_RANK = {1: LINES, 2: IMAGES, 3: VOLUMES}
FUNCTIONAL = {
    **{
        name: ["t(3, 4)"]
        for name in """celu elu glu hardshrink hardsigmoid hardswish hardtanh leaky_relu log_sigmoid
        log_softmax mish relu relu6 selu sigmoid silu softmax softplus softshrink softsign swish
        tanh tanhshrink thresholded_relu label_smooth dropout""".split()
    },
    **{
        name: [PAIR]
        for name in """cosine_similarity l1_loss mse_loss smooth_l1_loss square_error_cost
        binary_cross_entropy_with_logits soft_margin_loss""".split()
    },
    **{f"adaptive_avg_pool{n}d": [f"{x}, 3"] for n, x in BY_RANK.items()},
    **{f"adaptive_max_pool{n}d": [f"{x}, 3", f"{x}, 3, True"] for n, x in BY_RANK.items()},
    **{f"avg_pool{n}d": [f"{x}, 2", f"{x}, 3, 2, 1, ceil_mode=True"] for n, x in BY_RANK.items()},
    **{f"max_pool{n}d": [f"{x}, 2", f"{x}, 3, 2, 1, True, True"] for n, x in BY_RANK.items()},
    **{
        f"conv{n}d{suffix}": [
            f"{x}, t(4, 4{', 2' * n}), t(4), 2, 1",
            f"{x}, t(4, 1{', 2' * n}), groups=4, dilation=2",
        ]
        for n, x in BY_RANK.items()
        for suffix in ("", "_transpose")
    },
    **{
        name: [
            *(f"{IMAGES}, [5, 9], mode={mode!r}" for mode in ("nearest", "bilinear", "bicubic")),
            f"{IMAGES}, [3, 4], mode='area'",
            f"{LINES}, scale_factor=1.5, mode='linear', align_corners=True",
            f"{VOLUMES}, scale_factor=2, mode='trilinear'",
        ]
        for name in ("interpolate", "upsample")
    },
    "affine_grid": ["t(2, 2, 3), [2, 1, 3, 4]", "t(2, 2, 3), [2, 1, 3, 4], False"],
    "batch_norm": [
        f"{IMAGES}, ol.zeros(4), ol.ones(4), t(4), t(4), {training}" for training in (False, True)
    ],
    "binary_cross_entropy": [f"{CHANCES}, {CHANCES}, t(4)"],
    "channel_shuffle": [f"{IMAGES}, 2"],
    "cosine_embedding_loss": [f"{PAIR}, ol.asarray([1, -1, 1])"],
    "cross_entropy": [
        f"t(3, 4), {CLASSES}",
        f"t(3, 4), {CLASSES}, t(4).exp(), label_smoothing=0.1",
        "t(3, 4), F.softmax(t(3, 4)), soft_label=True",
    ],
    "dropout2d": [IMAGES],
    "dropout3d": [VOLUMES],
    "embedding": ["ol.asarray([[2, 0, 2]]), t(3, 4)"],
    "fold": ["t(2, 8, 9), [4, 4], 2"],
    "gelu": ["t(3, 4)", "t(3, 4), True"],
    "grid_sample": [
        f"{IMAGES}, t(2, 3, 3, 2), {mode!r}, {padding!r}"
        for mode in ("bilinear", "nearest")
        for padding in ("zeros", "border", "reflection")
    ],
    "group_norm": [f"{IMAGES}, 2, 1e-5, t(4), t(4)"],
    "gumbel_softmax": ["t(3, 4)", "t(3, 4), hard=True"],
    "hinge_embedding_loss": [f"t(3, 4), {SIGNS}"],
    "instance_norm": [IMAGES, f"{IMAGES}, ol.zeros(4), ol.ones(4), t(4), t(4)"],
    "kl_div": [f"t(3, 4), {CHANCES}", f"{PAIR}, log_target=True"],
    "layer_norm": ["t(3, 4), 4, t(4), t(4)"],
    "linear": ["t(3, 4), t(4, 2), t(2)"],
    "local_response_norm": [f"{IMAGES}, 3"],
    "log_loss": [f"{CHANCES}, {CHANCES}"],
    "margin_ranking_loss": [f"{PAIR}, {SIGNS}"],
    "maxout": [f"{IMAGES}, 2"],
    "nll_loss": [f"t(3, 4), {CLASSES}", f"t(3, 4), {CLASSES}, t(4).exp()"],
    "normalize": [f"t(3, 4), {p}" for p in ("1", "2", "3", "np.inf")],
    "one_hot": ["ol.asarray([0, 3]), 4"],
    "pad": [
        f"{IMAGES}, [1, 2, 3, 1], {mode!r}"
        for mode in ("constant", "reflect", "replicate", "circular")
    ],
    "pairwise_distance": [PAIR, f"{PAIR}, 1.5"],
    "pixel_shuffle": [f"{IMAGES}, 2"],
    "pixel_unshuffle": [f"{IMAGES}, 2"],
    "prelu": [f"{IMAGES}, t(4)"],
    "rms_norm": ["t(3, 4), 4, t(4)"],
    "scaled_dot_product_attention": [
        f"t(2, 3, 4, 5), t(2, 3, 2, 5), t(2, 3, 2, 5), {option}"
        for option in ("is_causal=True", "t(3, 3)", "t(3, 3) > -1.5", "dropout_p=0.5")
    ],
    "sequence_mask": ["ol.asarray([1, 3])", "ol.asarray([1, 3]), 4"],
    "sequence_pool": [
        f"sequences(t(5, 2)), {kind!r}" for kind in "average sum sqrt max first last".split()
    ],
    "sigmoid_focal_loss": [f"t(3, 4), {CHANCES}"],
    "triplet_margin_loss": [f"{PAIR}, t(3, 4), swap=True"],
    "unfold": [f"{IMAGES}, 2"],
    "zeropad2d": [f"{IMAGES}, [1, 0, 2, 1]"],
}
FUNCTIONAL["binary_cross_entropy_with_logits"] += [f"{PAIR}, t(4), pos_weight=t(4)"]
FUNCTIONAL["interpolate"] += [f"{IMAGES}, [3, 4], mode='bicubic', antialias=True"]
# These write by index, which the guide leaves out.
UNPOOLING = {f"max_unpool{n}d" for n in BY_RANK}
OTHERS = [
    *(f"ol.{name}([3, 4])" for name in "zeros ones randn rand uniform".split()),
    *(
        f"ol.{name}(t(3, 4))"
        for name in """abs negative sign square reciprocal floor ceil round trunc log1p expm1 mean
        var std min argmax argmin logsumexp norm isnan isinf isfinite tril triu zeros_like
        count_nonzero diff""".split()
    ),
    *(
        f"ol.{name}({PAIR})"
        for name in """subtract maximum minimum greater greater_equal less_equal not_equal logaddexp
        logical_and logical_or logical_xor vecdot""".split()
    ),
    *(f"ol.{name}([{PAIR}], 1)" for name in ("concat", "stack")),
    *(f"ol.{name}(t(3, 4) > 0, 1)" for name in ("any", "all", "sum")),
    "ol.full([2], 3)",
    "ol.eye(3)",
    "ol.normal(1.0, 2.0, [3])",
    "ol.clip(t(3, 4), -1, 1)",
    "ol.roll(t(3, 4), 1, 1)",
    "ol.tile(t(3, 4), [2, 2])",
    "ol.topk(t(3, 9), 8)",
    "ol.take_along_axis(t(3, 4), t(3, 4).argmax(1, keepdims=True), 1)",
    "t(3, 4)[[0, -1], [1, 1]]",
    "ol.arange(4).clip(1, 2).abs().min() - 1",
]
CALLS = [f"F.{name}({item})" for name, items in FUNCTIONAL.items() for item in items] + OTHERS


def sequences(x):
    x.set_lod([[0, 2, 5]])
    return x


def outcome(call, place):
    random, leaves = np.random.default_rng(0), []

    def t(*shape):
        leaves.append(ol.to_tensor(random.uniform(-2, 2, shape), "float32", stop_gradient=False))
        return leaves[-1]

    ol.seed(1)
    ol.set_device(place)
    try:
        with ol.use_backend(None, fallback="error"):
            returned = eval(call, globals() | {"t": t})
            results = list(returned) if isinstance(returned, tuple) else [returned]
            if not (first := results[0]).stop_gradient:
                weights = ol.asarray(random.uniform(-1, 1, first.shape), "float32")
                results += ol.grad(first, leaves, weights, allow_unused=True)
    finally:
        ol.set_device("cpu")
    return [item.numpy() for item in results if item is not None]


def test_every_function_has_a_call():
    assert FUNCTIONAL.keys() | UNPOOLING == set(F.__all__)


@pytest.mark.parametrize("call", CALLS)
def test_it_stays_on_the_device(call, vault, narrow):
    expected = outcome(call, "cpu")
    for place in (vault, narrow):
        for found, right in zip(outcome(call, place), expected, strict=True):
            np.testing.assert_allclose(found, right, 1e-4, 1e-4)
