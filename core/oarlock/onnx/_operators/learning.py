"""The plain models and preprocessing of `ai.onnx.ml`, as scikit-learn's are exported."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Literal, TypeAlias

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.nn.padding import padded
from oarlock._ops.shape.lengths import with_shape
from oarlock.nn import functional as F
from oarlock.onnx._operators.common import Flag, as_matrix, in_dtype
from oarlock.onnx._operators.normalisation import divided_unless_zero
from oarlock.onnx._registry import built_in

_learning = partial(built_in, domain="ai.onnx.ml")

_Transform: TypeAlias = Literal["NONE", "LOGISTIC", "SOFTMAX"]
_TRANSFORMS: dict[str, Callable[[Tensor], Tensor]] = {
    "NONE": lambda x: x,
    "LOGISTIC": ol.sigmoid,
    "SOFTMAX": F.softmax,
}


def _rows(x: Tensor) -> Tensor:
    """A vector is one row."""
    return as_matrix(x, 1) if x.ndim > 1 else ol.reshape(x, [1, -1])


def _scores(
    x: Tensor, coefficients: Sequence[float], intercepts: Sequence[float], count: int
) -> Tensor:
    weight = ol.reshape(ol.to_tensor(coefficients, ol.float32), [count, -1])
    bias = ol.to_tensor(intercepts, ol.float32) if intercepts else None
    return F.linear(in_dtype(_rows(x), ol.float32), weight.mT, bias)


@_learning("LinearRegressor")
def linear_regressor(
    x: Tensor,
    *,
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    post_transform: _Transform = "NONE",
    targets: int = 1,
) -> Tensor:
    return _TRANSFORMS[post_transform](_scores(x, coefficients, intercepts, targets))


@_learning("LinearClassifier")
def linear_classifier(
    x: Tensor,
    *,
    classlabels_ints: Sequence[int],
    coefficients: Sequence[float],
    intercepts: Sequence[float] = (),
    multi_class: Flag = 0,  # It says how the model was fitted.
    post_transform: _Transform = "NONE",
) -> tuple[Tensor, Tensor]:
    scores = _scores(x, coefficients, intercepts, len(intercepts or classlabels_ints))
    labels = ol.to_tensor(classlabels_ints)
    if len(intercepts) == 1 and len(classlabels_ints) == 2:  # One score, for the second class.
        if post_transform != "NONE":
            raise ValueError("with one score for two classes, post_transform must be NONE")
        winners = in_dtype(scores[:, 0] > 0, ol.int64)
        return ol.take(labels, winners), ol.concat([1 - scores, scores], 1)
    return ol.take(labels, ol.argmax(scores, 1)), _TRANSFORMS[post_transform](scores)


@_learning("ZipMap")
def zip_map(x: Tensor, *, classlabels_int64s: Sequence[int]) -> dict[int, Tensor]:
    """The maps of all rows are held as one, from each label to its column."""
    columns = with_shape("ZipMap", "X", rows := _rows(x), [rows.shape[0], len(classlabels_int64s)])
    return dict(zip(classlabels_int64s, ol.unstack(columns, 1), strict=True))


@_learning("Scaler")
def scaler(
    x: Tensor, *, offset: Sequence[float] = (0.0,), scale: Sequence[float] = (1.0,)
) -> Tensor:
    wide = x if x.dtype.kind == "float" else in_dtype(x, ol.float32)
    return in_dtype((wide - ol.to_tensor(offset)) * ol.to_tensor(scale), ol.float32)


@_learning("Normalizer")
def normalizer(x: Tensor, *, norm: Literal["MAX", "L1", "L2"] = "MAX") -> Tensor:
    x = in_dtype(x, ol.float32)
    if norm == "L2":
        return divided_unless_zero(x, ol.sqrt(ol.sum(x * x, -1, keepdims=True)), x.dtype)
    size = ol.max(x, -1, True) if norm == "MAX" else ol.sum(ol.abs(x), -1, keepdims=True)
    return divided_unless_zero(x, size, x.dtype)


@_learning("Binarizer")
def binarizer(x: Tensor, *, threshold: float = 0.0) -> Tensor:
    return in_dtype(x > threshold, x.dtype)


@_learning("Imputer")
def imputer(
    x: Tensor,
    *,
    imputed_value_floats: Sequence[float] = (),
    imputed_value_int64s: Sequence[int] = (),
    replaced_value_float: float = 0.0,
    replaced_value_int64: int = 0,
) -> Tensor:
    missing = replaced_value_float if imputed_value_floats else replaced_value_int64
    values = ol.to_tensor(imputed_value_floats or imputed_value_int64s, x.dtype)
    return ol.where(x != x if math.isnan(missing) else x == missing, values, x)


@_learning("ArrayFeatureExtractor")
def array_feature_extractor(x: Tensor, indices: Tensor) -> Tensor:
    return ol.take(x if x.ndim > 1 else x[None], ol.flatten(indices), -1)


@_learning("FeatureVectorizer")
def feature_vectorizer(*inputs: Tensor, inputdimensions: Sequence[int]) -> Tensor:
    pairs = zip(map(_rows, inputs), inputdimensions, strict=True)
    parts = [padded("FeatureVectorizer", x, [(0, width - x.shape[1])], 1) for x, width in pairs]
    return ol.concat([in_dtype(part, ol.float32) for part in parts], 1)


@_learning("OneHotEncoder")
def one_hot_encoder(x: Tensor, *, cats_int64s: Sequence[int], zeros: Literal[1] = 1) -> Tensor:
    return in_dtype(in_dtype(x, ol.int64)[..., None] == ol.to_tensor(cats_int64s), ol.float32)
