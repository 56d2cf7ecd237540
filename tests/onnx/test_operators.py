"""Operators beside ONNX Runtime's, where the standard's tests are silent."""

import itertools

import numpy as np
import pytest
from onnx import helper

import oarlock as ol
from oarlock.onnx._planning import Way
from tests.support.onnx_models import Stored, assert_as_runtime, one_node, way_of

rng = np.random.default_rng(0)


def normal(*shape):
    return rng.standard_normal(shape).astype(np.float32)


def codes(dtype, *shape, bound=60):
    """ONNX Runtime's products saturate on some processors if both operands are large."""
    return rng.integers(-bound * (dtype == "int8"), bound, shape).astype(dtype)


def floats(data):
    return Stored(data, np.float32)


def check(*node, tolerance=1e-5, **options):
    """With known lengths, and with the open ones that `open_axes` names."""
    for open_axes in dict.fromkeys([(), options.pop("open_axes", ())]):
        assert_as_runtime(*one_node(*node, open_axes=open_axes, **options), tolerance=tolerance)


TRANSFORMATIONS = "half_pixel pytorch_half_pixel align_corners asymmetric half_pixel_symmetric"


@pytest.mark.parametrize("transformation", TRANSFORMATIONS.split())
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
def test_resize(mode, transformation):
    x, how = normal(1, 2, 10, 7), {"mode": mode, "coordinate_transformation_mode": transformation}
    roundings = ["floor", "ceil", "round_prefer_floor", "round_prefer_ceil"]
    for rounding in roundings if mode == "nearest" else roundings[:1]:
        how |= {"nearest_mode": rounding, "open_axes": (2, 3)}
        for scales in ([2, 3], [0.7, 1.3], [0.5, 1], [1.05, 1.5]):
            check("Resize", x, None, floats([1, 1, *scales]), **how)
        for sizes in ([1, 9], [23, 4]):
            check("Resize", x, None, None, Stored([1, 2, *sizes]), **how)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_the_older_resizes(mode):
    x = normal(1, 2, 6, 5)
    check("Resize", x, floats([1, 1, 0.6, 1.7]), mode=mode, opset=10, open_axes=(2, 3))
    check("Upsample", x, floats([1, 1, 2, 1.5]), mode=mode, opset=9)
    check("Upsample", x, scales=[1.0, 1.0, 2.0, 3.0], mode=mode, opset=7)


PADDINGS = [{}, {"auto_pad": "SAME_UPPER"}, {"auto_pad": "SAME_LOWER"}, {"auto_pad": "VALID"}, 1, 2]


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
@pytest.mark.parametrize("rank", [1, 2, 3])
def test_windows(rank, padding):
    is_given = isinstance(padding, int)
    how = {"pads": [padding] * rank + [0, 1, 2][:rank]} if is_given else dict(padding)
    x, how["open_axes"] = normal(2, 4, *[9, 8, 7][:rank]), (0, *range(2, 2 + rank))
    for stride, dilation in itertools.product([1, 2], [1, 2] if is_given else [1]):
        how |= {"strides": [stride, 1, 2][:rank], "dilations": [dilation] * rank}
        size = [3, 4, 3][:rank]
        check("Conv", x, normal(6, 2, *size), normal(6), group=2, **how)
        check("ConvTranspose", x, normal(4, 3, *size), normal(6), group=2, **how)
        for ceil_mode in (0, 1) if is_given else (0,):
            pool = how | {"kernel_shape": size, "ceil_mode": ceil_mode}
            check("MaxPool", x, **pool)
            check("MaxPool", x.round(), outputs=2, storage_order=stride - 1, **pool)
            check("AveragePool", x, count_include_pad=int(dilation == 1 and stride == 2), **pool)
            check("LpPool", x, p=3, **pool)


def test_the_shape_of_a_transposed_convolution():
    x, w = normal(1, 2, 4, 5), normal(2, 3, 3, 3)
    for shape in ([10, 12], [8, 8], [9, 10]):
        check("ConvTranspose", x, w, normal(3), strides=[2, 2], output_shape=shape)
    check("ConvTranspose", x, w, strides=[3, 2], output_padding=[2, 1], pads=[1, 0, 3, 4])


@pytest.mark.parametrize("direction", ["forward", "reverse", "bidirectional"])
@pytest.mark.parametrize(
    ("op", "gates", "options"),
    [
        ("RNN", 1, {}),
        ("RNN", 1, {"activations": ["LeakyRelu"], "activation_alpha": [0.3], "clip": 0.9}),
        ("GRU", 3, {}),
        ("GRU", 3, {"linear_before_reset": 1}),
        ("GRU", 3, {"linear_before_reset": 1, "activations": ["Sigmoid", "Softsign"]}),
        ("LSTM", 4, {}),
        ("LSTM", 4, {"input_forget": 1}),
        ("LSTM", 4, {"clip": 0.5}),
    ],
    ids=str,
)
def test_recurrent_layers(op, gates, options, direction):
    sides, parts = 1 + (direction == "bidirectional"), 1 + (op == "LSTM")
    options = {k: v * sides if isinstance(v, list) else v for k, v in options.items()}
    weights = normal(sides, gates * 4, 3), normal(sides, gates * 4, 4), normal(sides, gates * 8)
    how = {"hidden_size": 4, "direction": direction, "outputs": 1 + parts, "open_axes": (0,)}
    for counts in (None, np.int32([5, 2, 0])):
        start = [normal(sides, 3, 4) for _ in range(parts)]
        check(op, normal(5, 3, 3), *weights, counts, *start, tolerance=1e-4, **how, **options)


def test_slices():
    x, far = normal(5, 2), 2**63 - 1
    for start, end, step in itertools.product([-9, -2, 0, 3, far], [-far, -2, 1, 9], [1, 2, -1]):
        bounds = [start], [end], [0], [step]
        check("Slice", x, *map(Stored, bounds), open_axes=(0,))
        check("Slice", x, *bounds[:2], Stored([0]), bounds[3], open_axes=(0,))


@pytest.mark.parametrize("mode", ["constant", "reflect", "edge", "wrap"])
def test_pads(mode):
    for pads in ([0, 2, 1, 3], [-1, 1, 2, -2], [0, 0, 0, 0]):
        check("Pad", normal(4, 6), Stored(pads), mode=mode, open_axes=(0, 1))
        check("Pad", normal(4, 6), pads, mode=mode, open_axes=(0, 1))


def test_a_plan_for_reflecting_once_gives_way_to_a_shorter_axis():
    model, _ = one_node("Pad", normal(5), Stored([1, 3]), mode="reflect", open_axes=(0,))
    session = ol.onnx.InferenceSession(model)
    for length, way in (5, Way.NAMED_LENGTHS), (4, Way.NAMED_LENGTHS), (3, Way.EACH_SHAPE):
        (found,) = session.run(None, {"x0": (x := normal(length))})
        np.testing.assert_array_equal(found, np.pad(x, [1, 3], "reflect"))
        assert way_of(session) is way


def test_a_pad_past_the_range_of_a_length_is_refused():
    model, feed = one_node("Pad", normal(2), Stored([1, 2**63 - 1]))
    with pytest.raises(ValueError, match="too large"):
        ol.onnx.InferenceSession(model).run(None, feed)


def test_integer_arithmetic():
    a, b = np.array([7, -7, 7, -7, 6, 0, 2**62 + 1]), np.array([2, 2, -2, -2, -3, -5, 3])
    check("Div", a, b)
    check("Mod", a, b)
    check("Mod", a[:-1], b[:-1], fmod=1)
    check("ReduceMean", np.int32([[1, 2], [-1, -2]]), Stored([1]))
    check("ReduceSum", np.int32([[1, 2], [-1, -2]]))
    check("CumSum", np.int32([1, 2, 3]), Stored(0), reverse=1, exclusive=1, open_axes=(0,))
    check("Cast", np.float32([-1.9, 200.7, 0.4]), to=3)


def test_attributes_that_later_became_inputs():
    x = normal(2, 1, 6)
    check("Squeeze", x, axes=[1], opset=11)
    check("Unsqueeze", x, axes=[0, -1], opset=11)
    check("Split", x, split=[2, 4], axis=2, outputs=2, opset=11)
    check("Slice", x, starts=[1], ends=[-1], axes=[2], opset=9)
    check("Pad", x, pads=[0, 0, 1, 0, 0, 2], value=3.0, opset=9)
    check("Clip", x, min=-0.5, opset=9)
    check("TopK", x, k=2, outputs=2, opset=9)
    check("ReduceL2", x, axes=[0, 2], opset=11)
    check("Softmax", x, opset=11, open_axes=(0, 2))
    check("Dropout", x, ratio=0.9, opset=10)


def test_reductions_of_an_axis_that_may_be_empty():
    for op, length in itertools.product(["ReduceMax", "ReduceMin", "ReduceLogSumExp"], [0, 3]):
        check(op, normal(length, 2), Stored([0]), open_axes=(0,))


def test_boxes():
    corners = rng.uniform(0, 6, (2, 40, 4)).astype(np.float32)
    for centred in (0, 1):
        limits = Stored([9]), floats([0.3]), floats([-0.2])
        check("NonMaxSuppression", corners, normal(2, 3, 40), *limits, center_point_box=centred)
    check("NonMaxSuppression", corners, normal(2, 3, 40), Stored([9]), floats([0.3]), floats([9]))
    boxes = np.float32([[0, 0, 9, 9], [2.5, 1, 4, 15], [-3, 5, 2, 5.5]])
    for mode, ratio in itertools.product(["avg", "max"], [0, 2]):
        how = {"mode": mode, "sampling_ratio": ratio, "output_height": 2, "output_width": 3}
        check("RoiAlign", normal(2, 3, 8, 9), boxes, [1, 0, 1], spatial_scale=0.8, **how)


def test_grids():
    x, grid = normal(2, 3, 4, 5), normal(2, 3, 6, 2)
    for mode, padding, corners in itertools.product(
        ["nearest", "linear", "cubic"], ["zeros", "border", "reflection"], [0, 1]
    ):
        how = {"mode": mode, "padding_mode": padding, "align_corners": corners}
        check("GridSample", x, grid, open_axes=(2, 3), **how)


def test_signals():
    signal, window = normal(2, 70, 1), normal(16)
    check("STFT", signal, Stored(5), floats(window), open_axes=(1,))
    check("STFT", signal, Stored(7), None, Stored(16), onesided=0)
    check("DFT", signal, Stored(64), Stored(1), onesided=1)


def test_norms():
    x = normal(2, 6, 3, 4)
    check("LRN", x, size=3, alpha=0.5, open_axes=(2,))
    check("LayerNormalization", x, normal(3, 4), axis=2, outputs=3, open_axes=(0,))
    check("LayerNormalization", x, normal(4), normal(4), opset=11, epsilon=0.1, axis=-1)
    check("InstanceNormalization", x, normal(6), normal(6), open_axes=(2, 3))
    check("SimplifiedLayerNormalization", x, normal(4), epsilon=0.1, axis=-1)


def test_quantised_products():
    a, b, w = codes("uint8", 2, 5, 8, bound=255), codes("int8", 8, 3), codes("int8", 4, 2, 3, 3)
    zero, scales = Stored(7, np.uint8), floats([0.1, 0.02, 0.3])
    check("MatMulInteger", a, b, zero, codes("int8", 3, bound=3), open_axes=(1,))
    check("DynamicQuantizeLinear", normal(3, 9), outputs=3, open_axes=(0,))
    check("DynamicQuantizeLinear", normal(3) * 0, outputs=3)
    x, per_filter = codes("uint8", 1, 4, 6, 5, bound=255), floats([0.011, 0.02, 0.03, 0.007])
    given = x, floats(0.1), zero, w, per_filter, Stored([0] * 4, np.int8), floats(0.9), zero
    check("QLinearConv", *given, np.int32([5, -90, 0, 1000]), group=2, pads=[1] * 4)
    given = a, floats(0.013), zero, b, scales, Stored([0] * 3, np.int8)
    check("QLinearMatMul", *given, floats(0.7), zero)
    check("com.microsoft.QGemm", a[0], *given[1:], np.int32([1, 2, 3]), floats(0.7), zero)
    check("com.microsoft.QGemm", a[0].T.copy(), *given[1:], alpha=0.5, transA=1)
    check("com.microsoft.MatMulIntegerToFloat", a, b, floats(0.1), scales, zero, None, normal(3))
    check("com.microsoft.DynamicQuantizeMatMul", normal(2, 8), b, scales, None, normal(3))


def test_a_long_integer_product_is_exact(backend):
    a, b = np.full((2, 1001), 255, np.uint8), np.full((1001, 3), -128, np.int8)
    a[1] = rng.integers(250, 256, 1001)
    model, feed = one_node("MatMulInteger", a, Stored(b), None, Stored(127, np.int8))
    with ol.amp.auto_cast():
        assert (
            ol.onnx.load(model)(**feed).tolist() == (a.astype(int) @ (b.astype(int) - 127)).tolist()
        )


def test_quantised_embeddings():
    ids, mask = np.int32([[1, 4, 2], [0, 3, 3]]), np.int32([[1, 1, 1], [1, 0, 0]])
    tables = [Stored(codes("uint8", *shape)) for shape in [(5, 8), (7, 8), (2, 8), [8], [8]]]
    settings = [floats(i / 50) for i in range(1, 6)] + [Stored(i, np.uint8) for i in range(25, 30)]
    check("com.microsoft.QEmbedLayerNormalization", ids, mask, *tables, mask, *settings, outputs=2)


def test_quantised_elementwise_operators():
    x, y = codes("uint8", 1, 2, 4, 4, bound=255), codes("uint8", 1, 2, 4, 4, bound=255)
    own, other = (floats(0.0213), Stored(120, np.uint8)), (floats(0.0371), Stored(99, np.uint8))
    for op in ("Add", "Mul"):
        check(f"com.microsoft.QLinear{op}", x, *own, y, *other, *other)
    for op, attributes in {
        "Sigmoid": {},
        "LeakyRelu": {"alpha": 0.3},
        "GlobalAveragePool": {"channels_last": 0},
        "AveragePool": {"kernel_shape": [3, 3]},
    }.items():
        check(f"com.microsoft.QLinear{op}", x, *own, *other, **attributes)
    shares = floats(1 / 256), Stored(0, np.uint8)
    model, feed = one_node("com.microsoft.QLinearSoftmax", x, *own, *shares)
    model.graph.node[0].attribute.append(helper.make_attribute("opset", 13))
    assert_as_runtime(model, feed)
    check("com.microsoft.QLinearConcat", *other, x, *own, y, *other, axis=1)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("depth", [64, 40])
def test_few_bit_weights(bits, depth):
    blocks, how = -(-depth // 16), {"K": depth, "N": 5, "bits": bits, "block_size": 16}
    packed, scales = codes("uint8", 5, blocks, 2 * bits, bound=256), normal(5, blocks)
    zeros = codes("uint8", 5, -(-blocks * bits // 8), bound=256)
    for others in ([], [Stored(zeros)], [None, None, floats(normal(5))]):
        given = normal(2, 3, depth), Stored(packed), Stored(scales), *others
        check("com.microsoft.MatMulNBits", *given, open_axes=(1,), **how)
    for others in ([], [Stored(zeros)]):
        given = Stored(packed.reshape(5, -1)), [[4, -1], [0, 2]], Stored(scales), *others
        check("com.microsoft.GatherBlockQuantized", *given, bits=bits, block_size=16)


def test_fused_operators():
    x, vector = normal(2, 3, 8), [normal(8) for _ in range(3)]
    for op in ("Gelu", "FastGelu", "QuickGelu"):
        check(f"com.microsoft.{op}", x)
    for op in ("BiasGelu", "FastGelu"):
        check(f"com.microsoft.{op}", x, vector[0])
    for outputs in (1, ["y", "", "", "sum"]):
        check("com.microsoft.SkipLayerNormalization", x, x * x, *vector, outputs=outputs)
        check(
            "com.microsoft.SkipSimplifiedLayerNormalization", x, x[:1], *vector[1:], outputs=outputs
        )
    check("com.microsoft.FusedMatMul", x, x, transB=1, alpha=0.3)
    check("com.microsoft.FusedMatMul", x, normal(3, 2, 4), transBatchA=1, transA=1)
    check(
        "com.microsoft.FusedGemm",
        x[0],
        x[1],
        transB=1,
        activation="LeakyRelu",
        activation_alpha=0.2,
    )
    how = {"activation": "Clip", "activation_params": [0.0, 1.0], "pads": [1] * 4}
    check("com.microsoft.FusedConv", x[None], normal(3, 2, 3, 3), normal(3), **how)
    ids, mask = np.int32([[1, 4, 2], [0, 3, 3]]), np.int32([[1, 1, 1], [1, 0, 0]])
    tables = normal(5, 8), normal(7, 8), normal(2, 8)
    check("com.microsoft.EmbedLayerNormalization", ids, mask, *tables, *vector[:2], mask, outputs=3)


MASKS = [None, np.int32([5, 3]), np.int32([5, 4, 0, 1]), np.int32([[1] * 5, [1, 0, 1, 1, 0]])]


@pytest.mark.parametrize("mask", MASKS, ids=["none", "ends", "ranges", "flags"])
@pytest.mark.parametrize("causal", [0, 1])
def test_attention(mask, causal):
    how = {"num_heads": 2, "unidirectional": causal}
    if causal and mask is MASKS[2]:  # A query would see no key.
        mask = np.int32([5, 4, 0, 0])
    x, weight, bias = normal(2, 5, 8), floats(normal(8, 24) / 3), floats(normal(24))
    op = "com.microsoft.Attention"
    check(op, x, weight, bias, mask, None, normal(2, 2, 5, 5), open_axes=(1,), **how)
    check(op, x, weight, bias, mask, qkv_hidden_sizes=[6, 6, 12], scale=0.2, **how)
    check(op, x[:, :3], weight, bias, mask, normal(2, 2, 2, 2, 4), outputs=2, **how)
    given = codes("uint8", 2, 5, 8), codes("int8", 8, 24), bias, floats(0.02), floats(0.01)
    check("com.microsoft.QAttention", *given, mask, Stored(30, np.uint8), **how)
    if mask is None or mask.size != 4:
        op, pasts = "com.microsoft.MultiHeadAttention", [normal(2, 2, 2, 4), normal(2, 2, 2, 4)]
        check(op, x, x * x, x[::-1], bias, mask, normal(1, 2, 5, 5), open_axes=(1,), **how)
        check(op, *normal(3, 2, 3, 8), bias, mask, None, *pasts, outputs=3, **how)
        if not causal:
            check(op, x[:, :2], *normal(2, 2, 2, 5, 4), None, mask, **how)


@pytest.mark.parametrize("interleaved", [0, 1])
def test_rotary_embedding(interleaved):
    op, tables = "com.microsoft.RotaryEmbedding", [floats(normal(9, 4)), floats(normal(9, 4))]
    positions = rng.integers(0, 9, (2, 3))
    check(op, normal(2, 3, 16), positions, *tables, interleaved=interleaved, open_axes=(0, 1))
    check(op, normal(2, 2, 3, 8), [4], *tables, interleaved=interleaved, open_axes=(2,))
    how = {"interleaved": interleaved, "num_heads": 2, "rotary_embedding_dim": 8}
    check(op, normal(2, 3, 24), positions, *tables, **how)


@pytest.mark.parametrize("options", [{}, {"do_rotary": 1}, {"local_window_size": 2}], ids=str)
@pytest.mark.parametrize(
    ("length", "past", "totals"),
    [(4, 0, [4, 4]), (1, 5, [6, 6]), (1, 5, [6, 3]), (3, 2, [5]), (1, 8, [4, 4])],
    ids=["prompt", "token", "ragged", "more", "buffer"],
)
def test_group_query_attention(length, past, totals, options):
    batch, op = len(totals), "com.microsoft.GroupQueryAttention"
    q, k, v = (normal(batch, length, heads * 16) for heads in (4, 2, 2))
    others = [*normal(2, batch, 2, past, 16), np.int32(totals) - 1, np.int32(max(totals))]
    others += [floats(normal(9, 8)), floats(normal(9, 8))] if "do_rotary" in options else []
    how = {"num_heads": 4, "kv_num_heads": 2, "outputs": 3, "open_axes": (0, 1), **options}
    check(op, q, k, v, *others, **how)
    check(op, np.concatenate([q, k, v], -1), None, None, *others, **how)


def test_linear_models_and_scalers():
    x, ml = normal(5, 3), "ai.onnx.ml."
    for transform, rows in itertools.product(["NONE", "LOGISTIC", "SOFTMAX"], [1, 2, 3]):
        how = {"coefficients": normal(rows * 3), "intercepts": normal(rows), "open_axes": (0,)}
        if rows > 1:
            how["post_transform"] = transform
        check(ml + "LinearRegressor", x, targets=rows, **how)
        labels = [4, 9, 7][: max(rows, 2)]
        check(ml + "LinearClassifier", x, classlabels_ints=labels, outputs=2, **how)
    check(ml + "Scaler", x.astype(np.float64), offset=normal(3), scale=normal(3))
    for norm in ("MAX", "L1", "L2"):
        check(ml + "Normalizer", np.vstack([x, x[:1] * 0]), norm=norm)
    holes = np.where(x > 0, np.float32("nan"), x)
    check(ml + "Imputer", holes, imputed_value_floats=normal(3), replaced_value_float=np.nan)
    check(ml + "FeatureVectorizer", x, x, inputdimensions=[2, 4])
    check(ml + "OneHotEncoder", [[1, 5], [2, 9]], cats_int64s=[1, 2, 5])


def test_random_operators_follow_the_seed_of_the_node_or_else_the_global_one():
    def draws(op, *inputs, **attributes):
        model, feed = one_node(op, *inputs, **attributes)
        session = ol.onnx.InferenceSession(model)
        return [session.run(None, feed)[0] for _ in range(2)]

    ol.seed(1)
    first, second = draws("RandomNormal", shape=[20000], mean=3.0, scale=2.0)
    assert (first.mean(), first.std()) == pytest.approx((3, 2), abs=0.05) and (
        first != second
    ).all()
    ol.seed(1)
    assert (draws("RandomNormalLike", first, mean=3.0, scale=2.0)[0] == first).all()
    first, second = draws("RandomUniformLike", first, low=2.0, high=4.0, seed=5.0)
    assert (first.min(), first.max()) == pytest.approx((2, 4), abs=0.01) and (first == second).all()
    assert (draws("RandomUniform", shape=[20000], low=2.0, high=4.0, seed=6.0)[0] != first).any()
    assert draws("Bernoulli", np.full(20000, 0.2, "f"))[0].mean() == pytest.approx(0.2, abs=0.01)
    picks, _ = draws("Multinomial", np.log(np.float32([[0.1, 0.6, 0.3]])), sample_size=20000)
    assert np.bincount(picks[0]) / 20000 == pytest.approx([0.1, 0.6, 0.3], abs=0.015)
    kept, _ = draws("Dropout", np.ones(20000, "f"), floats(0.75), Stored(True))
    assert set(kept) == {0, 4} and kept.mean() == pytest.approx(1, abs=0.05)
