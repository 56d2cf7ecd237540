"""Time the cases outside the suites on which oarlock is known to lose, beside NumPy and PyTorch."""

from collections.abc import Callable
from importlib import import_module
from typing import Any

import numpy as np
from harness import Contenders, best_time, check_close, report, select

ROUNDS = 8
PEERS = {"numpy": "NumPy", "torch": "PyTorch"}

# Each takes a library and its operands. It returns the call to time, or None if there is none.
Call = Callable[[], Any] | None


def matmul(xp: Any, a: Any, b: Any) -> Call:
    return lambda: a @ b


def max_of_columns(xp: Any, a: Any) -> Call:
    largest = xp.amax if xp.__name__ == "torch" else xp.max
    return lambda: largest(a, 0)


def padded_conv2d(xp: Any, x: Any, weight: Any) -> Call:
    return None if xp is np else lambda: xp.nn.functional.conv2d(x, weight, padding=1)


CASES = {
    "conv2d, 32x512x3x3": (padded_conv2d, (32, 512, 3, 3), (512, 512, 3, 3)),
    "conv2d, 32x256x6x6": (padded_conv2d, (32, 256, 6, 6), (256, 256, 3, 3)),
    "max axis 0, 3x50000": (max_of_columns, (3, 50000)),
    "matmul 1000x300x20": (matmul, (1000, 300), (300, 20)),
    "matmul 200x200x200": (matmul, (200, 200), (200, 200)),
}


def run(library: str, case: str) -> tuple[float, Any] | None:
    """Return the best time of a turn, and the result."""
    xp = import_module(library)
    if library == "oarlock":
        xp.set_backend("cpu_cpp", fallback="error")
    prepare, *shapes = CASES[case]
    random = np.random.default_rng(0)
    operands = (random.standard_normal(shape, np.float32) for shape in shapes)
    call = prepare(xp, *(xp.asarray(operand, copy=True) for operand in operands))
    if call is None:
        return None
    return best_time(call), np.asarray(call())


def main() -> None:
    with Contenders(["oarlock", *PEERS]) as contenders:
        for case in select(CASES, __doc__):
            best, results = contenders.race(ROUNDS, run, case)
            expected = results["torch"]
            check_close(case, results["oarlock"], expected, 1e-5 * np.abs(expected).max())
            report(case, best.pop("oarlock"), {PEERS[name]: best[name] for name in best})


if __name__ == "__main__":
    main()
