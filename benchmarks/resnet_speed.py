"""Time the ResNet-18 example beside eager PyTorch, and compare their peak memory.

Needs the `examples` extra and torch. Each library gets a new process for each shape.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contenders, arguments, best_time, check_close, report

ROUNDS = 3
SHAPES = ["1x224x224", "8x224x224", "1x64x64", "32x96x96", "1x333x500"]


@cache
def load(library: str, folder: Path) -> Callable[[Any], Any]:
    if library == "torch":
        import torch

        from tests.support.resnet_twin import load_twin

        twin = torch.inference_mode()(load_twin(folder))
        return lambda images: twin(torch.from_numpy(images))
    import oarlock as ol
    from resnet import ResNet

    ol.set_backend("cpu_cpp", fallback="error")
    model = ResNet(folder) if library == "eager" else ol.jit.to_static(ResNet(folder))
    return lambda images: model(ol.asarray(images))


def run(library: str, folder: Path, images: Any) -> tuple[float, Any]:
    """Return the best time of several, and the logits."""
    model = load(library, folder)
    logits = np.asarray(model(images))
    return best_time(lambda: model(images), seconds=0, calls=3 + 8 // len(images)), logits


def compare(folder: Path, shape: str) -> None:
    batch, height, width = map(int, shape.split("x"))
    images = np.random.default_rng(0).standard_normal((batch, 3, height, width), np.float32)
    with Contenders(["torch", "to_static", "eager"]) as contenders:
        best, logits = contenders.race(ROUNDS, run, folder, images)
        peaks = contenders.peaks()
    for name in ("to_static", "eager"):
        check_close(f"{shape}, {name}", logits[name], logits["torch"], 1e-4)
        report(f"{shape}, {name}", best[name], {"PyTorch": best["torch"]})
    report(
        f"{shape}, to_static, peak memory", peaks["to_static"], {"PyTorch": peaks["torch"]}, "MB"
    )


def main() -> None:
    shapes = arguments(__doc__, "SHAPE", "batch, height and width, such as 1x224x224") or SHAPES
    from resnet import DEFAULT_MODEL, find_model

    folder = find_model(DEFAULT_MODEL)
    for shape in shapes:
        compare(folder, shape)


if __name__ == "__main__":
    main()
