"""Time recurrent layers, resizing, padding, norms and other everyday calls beside PyTorch."""

from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from typing import Any

import numpy as np
from harness import Contenders, best_time, check_close, report, select

ROUNDS = 5
LIBRARIES = {"oarlock": "oarlock", "PyTorch": "torch"}


def recurrent(kind: str, trains: bool, xp: Any, x: Any) -> Callable[[], Any]:
    """A training step has a loss, the backward pass and an update by SGD."""
    is_ours, width = xp.__name__ == "oarlock", x.shape[-1]
    layer = getattr(xp.nn, kind)(width, width, **({} if is_ours else {"batch_first": True}))
    random = np.random.default_rng(1)
    with xp.no_grad():
        for parameter in layer.parameters():
            parameter[...] = xp.asarray(random.uniform(-0.06, 0.06, parameter.shape).astype("f"))
    if not trains:
        return xp.no_grad()(lambda: layer(x)[0])
    parameters = list(layer.parameters())
    rule = xp.optimizer.SGD(1e-6, parameters) if is_ours else xp.optim.SGD(parameters, 1e-6)

    def step() -> Any:
        y = layer(x)[0]
        (y * y).mean().backward()
        rule.step()
        (rule.clear_grad if is_ours else rule.zero_grad)()
        return y.detach()

    return step


def function(name: str, *args: Any, theirs: str = "", **kwargs: Any) -> Callable[..., Any]:
    def prepare(xp: Any, *operands: Any) -> Callable[[], Any]:
        own = name if xp.__name__ == "oarlock" else theirs or name
        return partial(getattr(xp.nn.functional, own), *operands, *args, **kwargs)

    return prepare


def group_norm(xp: Any, x: Any, weight: Any, bias: Any) -> Callable[[], Any]:
    return partial(xp.nn.functional.group_norm, x, 32, weight=weight, bias=bias)


def topk(k: int, xp: Any, x: Any) -> Callable[[], Any]:
    return lambda: xp.topk(x, k)[0]


IMAGES = (4, 64, 80, 80)
CASES = {
    "LSTM training step, 32x100x256": (partial(recurrent, "LSTM", True), (32, 100, 256)),
    "LSTM training step, 7x45x100": (partial(recurrent, "LSTM", True), (7, 45, 100)),
    "GRU training step, 32x100x256": (partial(recurrent, "GRU", True), (32, 100, 256)),
    "LSTM, 32x100x256": (partial(recurrent, "LSTM", False), (32, 100, 256)),
    "LSTM, 1x200x256": (partial(recurrent, "LSTM", False), (1, 200, 256)),
    "conv1d, 8x128x500": (function("conv1d", padding=2), (8, 128, 500), (128, 128, 5)),
    "conv1d_transpose, 1x256x400": (
        function("conv1d_transpose", theirs="conv_transpose1d", stride=8, padding=4),
        (1, 256, 400),
        (256, 128, 16),
    ),
    "conv2d_transpose, 4x64x80x80": (
        function("conv2d_transpose", theirs="conv_transpose2d", stride=2, padding=1),
        IMAGES,
        (64, 32, 4, 4),
    ),
    **{
        f"interpolate, {mode}": (function("interpolate", scale_factor=2, mode=mode), IMAGES)
        for mode in ("nearest", "bilinear", "bicubic")
    },
    **{
        f"pad, {mode}": (function("pad", [2, 2, 2, 2], mode), IMAGES)
        for mode in ("constant", "reflect")
    },
    "group_norm": (group_norm, IMAGES, (64,), (64,)),
    "instance_norm": (function("instance_norm"), IMAGES),
    "rms_norm, 1024x1024": (function("rms_norm", [1024]), (1024, 1024)),
    "topk 50 of 50,257": (partial(topk, 50), (1, 50257)),
    "topk 5 of 256x1000": (partial(topk, 5), (256, 1000)),
    "topk 8 of 4096x64": (partial(topk, 8), (4096, 64)),
}


@cache
def prepared(library: str, case: str) -> tuple[Callable[[], Any], Any]:
    """Return the call, and its first result."""
    xp = import_module(LIBRARIES[library])
    if library == "oarlock":
        xp.set_backend("cpu_cpp", fallback="error")
    prepare, *shapes = CASES[case]
    random = np.random.default_rng(0)
    operands = (xp.asarray(random.standard_normal(x, np.float32), copy=True) for x in shapes)
    call = prepare(xp, *operands)
    return call, np.asarray(call())


def run(library: str, case: str) -> tuple[float, Any]:
    call, result = prepared(library, case)
    return best_time(call, calls=3), result


def main() -> None:
    with Contenders(LIBRARIES) as contenders:
        for case in select(CASES, __doc__):
            best, results = contenders.race(ROUNDS, run, case)
            expected = results["PyTorch"]
            check_close(case, results["oarlock"], expected, 1e-5 * np.abs(expected).max())
            report(case, best.pop("oarlock"), best)


if __name__ == "__main__":
    main()
