"""Layers that resize, pad or rearrange images."""

from collections.abc import Sequence
from typing import TypeAlias

from oarlock._base.arguments import require_choice
from oarlock._native import Tensor
from oarlock._ops.nn.layouts import as_lengths, require_format
from oarlock._ops.nn.padding import PAD_MODES
from oarlock._ops.nn.resizing import require_resizing
from oarlock.nn import functional as F
from oarlock.nn._functions import IntOrPair, _Function

Lengths: TypeAlias = int | Sequence[int] | Tensor
Factors: TypeAlias = float | Sequence[float] | Tensor


class Upsample(_Function, function=F.interpolate):
    def __init__(
        self,
        size: Lengths | None = None,
        scale_factor: Factors | None = None,
        mode: str = "nearest",
        align_corners: bool = False,
        align_mode: int = 0,
        data_format: str | None = None,
        recompute_scale_factor: bool | None = None,
        name: str | None = None,
    ) -> None:
        require_resizing("Upsample", size, scale_factor, mode, align_corners, align_mode)
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            mode=mode,
            align_corners=align_corners,
            align_mode=align_mode,
            data_format=data_format,
            recompute_scale_factor=recompute_scale_factor,
        )


class UpsamplingNearest2D(_Function, function=F.interpolate):
    def __init__(
        self,
        size: Lengths | None = None,
        scale_factor: Factors | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size, scale_factor=scale_factor, data_format=data_format, mode="nearest"
        )


class UpsamplingBilinear2D(_Function, function=F.interpolate):
    def __init__(
        self,
        size: Lengths | None = None,
        scale_factor: Factors | None = None,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(
            size=size,
            scale_factor=scale_factor,
            data_format=data_format,
            mode="bilinear",
            align_corners=True,
        )


class _Pad(_Function, function=F.pad):
    def __init__(
        self, rank: int, padding: Lengths, mode: str, value: float, data_format: str
    ) -> None:
        caller = type(self).__name__
        require_choice(caller, "mode", mode, *PAD_MODES)
        require_format(caller, data_format, rank)
        widths = as_lengths(caller, "padding", padding)
        if len(widths) not in (1, 2 * rank):
            raise ValueError(f"{caller}: padding must be an int or {2 * rank} ints, got {widths}")
        widths *= 2 * rank // len(widths)
        super().__init__(pad=widths, mode=mode, value=value, data_format=data_format)


class Pad1D(_Pad):
    """`functional.pad`. `padding` is an int, or `[left, right]`."""

    def __init__(
        self,
        padding: Lengths,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCL",
        name: str | None = None,
    ) -> None:
        super().__init__(1, padding, mode, value, data_format)


class Pad2D(_Pad):
    """`functional.pad`. `padding` is an int, or `[left, right, top, bottom]`."""

    def __init__(
        self,
        padding: Lengths,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCHW",
        name: str | None = None,
    ) -> None:
        super().__init__(2, padding, mode, value, data_format)


class Pad3D(_Pad):
    """`functional.pad`. `padding` is an int, or `[left, right, top, bottom, front, back]`."""

    def __init__(
        self,
        padding: Lengths,
        mode: str = "constant",
        value: float = 0.0,
        data_format: str = "NCDHW",
        name: str | None = None,
    ) -> None:
        super().__init__(3, padding, mode, value, data_format)


class ZeroPad1D(_Pad):
    """Pad1D, with zeros."""

    def __init__(self, padding: Lengths, data_format: str = "NCL", name: str | None = None) -> None:
        super().__init__(1, padding, "constant", 0.0, data_format)


class ZeroPad2D(_Pad):
    """Pad2D, with zeros."""

    def __init__(
        self, padding: Lengths, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(2, padding, "constant", 0.0, data_format)


class ZeroPad3D(_Pad):
    """Pad3D, with zeros."""

    def __init__(
        self, padding: Lengths, data_format: str = "NCDHW", name: str | None = None
    ) -> None:
        super().__init__(3, padding, "constant", 0.0, data_format)


class PixelShuffle(_Function, function=F.pixel_shuffle):
    def __init__(
        self, upscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(upscale_factor=upscale_factor, data_format=data_format)


class PixelUnshuffle(_Function, function=F.pixel_unshuffle):
    def __init__(
        self, downscale_factor: int, data_format: str = "NCHW", name: str | None = None
    ) -> None:
        super().__init__(downscale_factor=downscale_factor, data_format=data_format)


class ChannelShuffle(_Function, function=F.channel_shuffle):
    def __init__(self, groups: int, data_format: str = "NCHW", name: str | None = None) -> None:
        super().__init__(groups=groups, data_format=data_format)


class Unfold(_Function, function=F.unfold):
    def __init__(
        self,
        kernel_sizes: IntOrPair,
        dilations: IntOrPair = 1,
        paddings: IntOrPair = 0,
        strides: IntOrPair = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            kernel_sizes=kernel_sizes, dilations=dilations, paddings=paddings, strides=strides
        )


class Fold(_Function, function=F.fold):
    def __init__(
        self,
        output_sizes: IntOrPair,
        kernel_sizes: IntOrPair,
        dilations: IntOrPair = 1,
        paddings: IntOrPair = 0,
        strides: IntOrPair = 1,
        name: str | None = None,
    ) -> None:
        super().__init__(
            output_sizes=output_sizes,
            kernel_sizes=kernel_sizes,
            dilations=dilations,
            paddings=paddings,
            strides=strides,
        )
