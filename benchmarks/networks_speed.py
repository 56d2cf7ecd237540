"""Time residual and mobile-style networks beside ONNX Runtime, and OpenVINO if it is installed.

Each network is written once, and built from our layers under `to_static` and from PyTorch's. The
peers run PyTorch's export. Needs torch.
"""

import operator
import tempfile
import warnings
from collections.abc import Callable
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contenders, best_time, check_close, report, select
from onnx_speed import ENGINES

import oarlock as ol
from oarlock_cli._bench.engines import ModelSession

IMAGES = np.random.default_rng(0).standard_normal((1, 3, 224, 224), np.float32)
# Each block's window, inner channels, output channels, stride, whether it has a gate, and its
# activation.
Block = tuple[int, int, int, int, bool, str]
_V3_LARGE: list[Block] = [
    (window, inner, made, stride, bool(gate), "ReLU" if number < 6 else "Hardswish")
    for number, (window, inner, made, stride, gate) in enumerate(
        zip(
            [3, 3, 3, 5, 5, 5, 3, 3, 3, 3, 3, 3, 5, 5, 5],
            [16, 64, 72, 72, 120, 120, 240, 200, 184, 184, 480, 672, 672, 960, 960],
            [16, 24, 24, 40, 40, 40, 80, 80, 80, 80, 112, 112, 160, 160, 160],
            [1, 2, 1, 2, 1, 1, 2, 1, 1, 1, 1, 1, 2, 1, 1],
            [0, 0, 0, 1, 1, 1, 0, 0, 0, 0, 1, 1, 1, 1, 1],
            strict=True,
        )
    )
]


class Parts:
    """Makes layers of one library."""

    def __init__(self, nn: Any) -> None:
        self.nn, self.d = nn, "D" if nn is ol.nn else "d"

    def joined(self, function: Callable[..., Any], body: Any, skip: Any = None) -> Any:
        """Return a layer that gives `function(body(x), skip(x))`. The skip is optional."""
        base: Any = self.nn.Layer if self.nn is ol.nn else self.nn.Module

        class Joined(base):
            def __init__(self) -> None:
                super().__init__()
                self.body, self.skip = body, skip

            def forward(self, x: Any) -> Any:
                return function(self.body(x), x if self.skip is None else self.skip(x))

        return Joined()

    def conv(self, read: int, made: int, window: int, stride: int = 1, **options: Any) -> Any:
        return getattr(self.nn, f"Conv2{self.d}")(
            read, made, window, stride, window // 2, **options
        )

    def unit(
        self, activation: str | None, read: int, made: int, *window: int, groups: int = 1
    ) -> Any:
        no_bias = {"bias_attr" if self.nn is ol.nn else "bias": False}
        conv = self.conv(read, made, *window, groups=groups, **no_bias)
        norm = getattr(self.nn, f"BatchNorm2{self.d}")(made)
        return self.nn.Sequential(
            conv, norm, *([self.activation(activation)] if activation else [])
        )

    def pool(self) -> Any:
        return getattr(self.nn, f"AdaptiveAvgPool2{self.d}")(1)

    def head(self, channels: int) -> list[Any]:
        return [self.pool(), self.nn.Flatten(), self.nn.Linear(channels, 1000)]

    def gate(self, channels: int, inner: int, is_hard: bool) -> Any:
        nn = self.nn
        first, last = (
            (nn.ReLU(), nn.Hardsigmoid()) if is_hard else (self.activation("SiLU"), nn.Sigmoid())
        )
        layers = self.pool(), self.conv(channels, inner, 1), first, self.conv(inner, channels, 1)
        return self.joined(operator.mul, nn.Sequential(*layers, last))

    def activation(self, name: str) -> Any:
        return getattr(self.nn, "Silu" if name == "SiLU" and self.nn is ol.nn else name)()


def residual(parts: Parts, counts: list[int], has_bottlenecks: bool) -> Any:
    nn, unit, read = parts.nn, parts.unit, 64
    layers = [unit("ReLU", 3, read, 7, 2), getattr(nn, f"MaxPool2{parts.d}")(3, 2, 1)]
    for stage, count in enumerate(counts):
        for number in range(count):
            inner, stride = 64 << stage, 2 if stage and not number else 1
            made = 4 * inner if has_bottlenecks else inner
            if has_bottlenecks:
                body = [unit("ReLU", read, inner, 1), unit("ReLU", inner, inner, 3, stride)]
            else:
                body = [unit("ReLU", read, inner, 3, stride)]
            body.append(unit(None, inner, made, 1 if has_bottlenecks else 3))
            skip = None if read == made else unit(None, read, made, 1, stride)
            layers += parts.joined(operator.add, nn.Sequential(*body), skip), nn.ReLU()
            read = made
    return nn.Sequential(*layers, *parts.head(read))


def mobile(parts: Parts, blocks: list[Block], last: int) -> Any:
    nn, unit, read, outer = parts.nn, parts.unit, blocks[0][1], blocks[-1][-1]
    layers = [unit(outer, 3, read, 3, 2)]
    for window, inner, made, stride, has_gate, activation in blocks:
        is_hard = activation != "SiLU"
        body = [unit(activation, read, inner, 1)] if inner != read else []
        body.append(unit(activation, inner, inner, window, stride, groups=inner))
        if has_gate:
            body.append(parts.gate(inner, -(-inner // 32) * 8 if is_hard else read // 4, is_hard))
        block = nn.Sequential(*body, unit(None, inner, made, 1))
        is_kept = stride == 1 and read == made
        layers.append(parts.joined(operator.add, block) if is_kept else block)
        read = made
    return nn.Sequential(*layers, unit(outer, read, last, 1), *parts.head(last))


def stages(rows: list[tuple[int, int, int, int]], has_gates: bool, activation: str) -> list[Block]:
    """Each row has a window, output channels, a number of blocks and the first one's stride."""
    blocks: list[Block] = []
    for window, made, count, stride in rows:
        for number in range(count):
            inner = 6 * blocks[-1][2] if blocks else 32
            blocks.append((window, inner, made, 1 if number else stride, has_gates, activation))
    return blocks


_V2 = [(3, 16, 1, 1), (3, 24, 2, 2), (3, 32, 3, 2), (3, 64, 4, 2), (3, 96, 3, 1), (3, 160, 3, 2)]
_B0 = [(3, 16, 1, 1), (3, 24, 2, 2), (5, 40, 2, 2), (3, 80, 3, 2), (5, 112, 3, 1), (5, 192, 4, 2)]
_LAST = 3, 320, 1, 1
NETWORKS: dict[str, Callable[[Parts], Any]] = {
    "ResNet-18": partial(residual, counts=[2, 2, 2, 2], has_bottlenecks=False),
    "ResNet-50": partial(residual, counts=[3, 4, 6, 3], has_bottlenecks=True),
    "MobileNetV2": partial(mobile, blocks=stages([*_V2, _LAST], False, "ReLU6"), last=1280),
    "MobileNetV3": partial(mobile, blocks=_V3_LARGE, last=960),
    "EfficientNet-B0": partial(mobile, blocks=stages([*_B0, _LAST], True, "SiLU"), last=1280),
}


def export(network: str, path: Path) -> None:
    """Write PyTorch's export, and the weights beside it. The norms have the images' statistics."""
    import torch

    torch.manual_seed(0)
    model, images = NETWORKS[network](Parts(torch.nn)), torch.from_numpy(IMAGES)
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad(), warnings.catch_warnings(action="ignore"):
        model(images)
        torch.onnx.export(model.eval(), (images,), path, input_names=["x"], dynamo=False)
    state = [x.numpy() for x in model.state_dict().values() if x.ndim]
    np.savez(path.with_suffix(".npz"), *[x.T if x.ndim == 2 else x for x in state])


@cache
def in_our_layers(network: str, path: Path) -> Callable[[], Any]:
    ol.set_backend("cpu_cpp", fallback="error")
    model = NETWORKS[network](Parts(ol.nn))
    state = np.load(path.with_suffix(".npz")).values()
    model.set_state_dict(dict(zip(model.state_dict(), state, strict=True)))
    model.eval()
    traced = ol.no_grad()(ol.jit.to_static(model))
    return lambda: traced(ol.asarray(IMAGES)).numpy()


@cache
def in_engine(name: str, path: Path) -> tuple[Any, Any]:
    session = ModelSession(ENGINES[name], "cpu_cpp", "cpu")
    return session, session.load(path, {"x": IMAGES})[1][0]


def timed(name: str, case: str, path: Path) -> tuple[float, Any]:
    if name == "oarlock":
        logits = (run := in_our_layers(case, path))()
        return best_time(run, 0.3, 5), logits
    session, logits = in_engine(name, path)
    return min(session.time(0.3)), logits


def main() -> None:
    peers = ["ONNX Runtime", *["OpenVINO"] * bool(find_spec("openvino"))]
    with tempfile.TemporaryDirectory() as folder:
        for case in select(NETWORKS, __doc__):
            export(case, path := Path(folder, f"{case}.onnx"))
            with Contenders(["oarlock", *peers]) as contenders:
                times, logits = contenders.race(5, timed, case, path)
            check_close(case, logits["oarlock"], logits["ONNX Runtime"], 1e-3)
            report(case, times.pop("oarlock"), times)


if __name__ == "__main__":
    main()
