"""Operators on boxes."""

import math
from typing import Any, Literal

import oarlock as ol
from oarlock._native import Tensor
from oarlock._ops.elementwise.conversion import at_least_float32
from oarlock._ops.nn.resampling import resample
from oarlock._recording.intrinsics import item
from oarlock.onnx._lengths import larger
from oarlock.onnx._operators.common import Flag, in_dtype
from oarlock.onnx._operators.loops import counted, scan
from oarlock.onnx._registry import built_in
from oarlock.onnx._values import Number


@built_in("NonMaxSuppression")
def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    most: Number | None = None,
    iou_threshold: Number | None = None,
    score_threshold: Number | None = None,
    *,
    center_point_box: Flag = 0,
) -> Tensor:
    """Each pass picks the best remaining box of every image and class."""
    first, second = boxes[:, None, :, :2], boxes[:, None, :, 2:]
    if center_point_box:
        first, second = first - second / 2, first + second / 2
    low, high = ol.minimum(first, second), ol.maximum(first, second)
    areas, numbers = ol.prod(high - low, -1), ol.arange(scores.shape[2])

    def step(_: Tensor, state: list[Any]) -> tuple[list[Tensor], list[Tensor]]:
        (remains,) = state
        best = ol.argmax(ol.where(remains, ol.maximum(scores, -3e38), -math.inf), 2, keepdims=True)
        own_low, own_high = (ol.take_along_axis(x, best[..., None], 2) for x in (low, high))
        shared = ol.prod(ol.maximum(ol.minimum(high, own_high) - ol.maximum(low, own_low), 0), -1)
        union = areas + ol.take_along_axis(areas, best, 2) - shared
        overlaps = (shared > 0) & (
            shared / union > (0.0 if iou_threshold is None else iou_threshold)
        )
        picks = ol.where(ol.any(remains, 2), best[..., 0], -1)
        return [remains & ~overlaps & (numbers != best)], [picks]

    def goes_on(number: Tensor, state: list[Any]) -> Tensor:
        return (number < (0 if most is None else most)) & ol.any(state[0])

    candidates = (
        ol.ones(scores.shape, ol.bool) if score_threshold is None else scores > score_threshold
    )
    _, (picks,) = scan(goes_on, step, [candidates], lambda: [(scores.shape[:2], ol.int64)])
    picks = ol.moveaxis(picks, 0, -1)
    images, classes, _ = ol.nonzero(picks >= 0)
    return ol.stack([images, classes, ol.masked_select(picks, picks >= 0)], 1)


def _taps(start: Tensor, size: Tensor, bins: int, ratio: int, length: Any) -> tuple[Tensor, Tensor]:
    """Return the positions and the weights of the two neighbours of each sample in each bin."""
    samples = ratio if ratio > 0 else larger(item(in_dtype(ol.ceil(size / bins), ol.int64)), 1)
    offsets = (ol.arange(samples, dtype=size.dtype) + 0.5) * (size / bins) / samples
    at = start + ol.arange(bins, dtype=size.dtype)[:, None] * (size / bins) + offsets
    counts = (at >= -1) & (at <= length) & ((size > 0) | (ratio > 0))
    at = ol.clip(at, 0, length - 1)
    below = ol.floor(at)
    positions = ol.clip(in_dtype(ol.stack([below, below + 1], -1), ol.int64), 0, length - 1)
    weights = ol.stack([1 - (at - below), at - below], -1)
    return ol.flatten(positions, 1), ol.flatten(ol.where(counts[..., None], weights, 0), 1)


def _add_roi_align(since: int, default: str) -> None:
    @built_in("RoiAlign", since=since)
    def roi_align(
        x: Tensor,
        rois: Tensor,
        batch_indices: Tensor,
        *,
        coordinate_transformation_mode: Literal["half_pixel", "output_half_pixel"] = default,  # type: ignore[assignment]
        mode: Literal["avg", "max"] = "avg",
        output_height: int = 1,
        output_width: int = 1,
        sampling_ratio: int = 0,
        spatial_scale: float = 1.0,
    ) -> Tensor:
        is_centred = coordinate_transformation_mode == "half_pixel"
        images, boxes = (
            at_least_float32(x),
            at_least_float32(rois) * spatial_scale - 0.5 * is_centred,
        )
        sizes = boxes[:, 2:] - boxes[:, :2]
        sizes, bins = sizes if is_centred else ol.maximum(sizes, 1), (output_height, output_width)

        def step(number: Tensor, _: list[Any]) -> tuple[list[Any], list[Tensor]]:
            y = images[item(ol.take(batch_indices, number))]
            starts, lengths = ol.take(boxes, number, 0), ol.take(sizes, number, 0)
            for axis in (1, 2):
                geometry = starts[2 - axis], lengths[2 - axis], bins[axis - 1], sampling_ratio
                positions, weights = _taps(*geometry, y.shape[axis])
                if mode == "avg":
                    y = resample(y, positions, weights * 2 / weights.shape[1], axis)
                else:  # The standard takes the largest weighted neighbour, not the largest sample.
                    terms = ol.take(y, positions, axis) * weights[(..., *[None] * (2 - axis))]
                    y = ol.max(terms, axis + 1)
            return [], [y]

        _, (pooled,) = scan(
            counted(rois.shape[0]), step, [], lambda: [([x.shape[1], *bins], x.dtype)]
        )
        return in_dtype(ol.reshape(pooled, [rois.shape[0], x.shape[1], *bins]), x.dtype)


_add_roi_align(10, "output_half_pixel")
_add_roi_align(16, "half_pixel")
