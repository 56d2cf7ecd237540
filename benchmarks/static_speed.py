"""Time a program of small ops beside the same ops run eagerly, and how its cost grows with size."""

import time
import timeit
from typing import Any

import numpy as np

import oarlock as ol
from oarlock import static

FEED = {"x": np.ones(16, np.float32), "y": np.full(16, 0.5, np.float32)}


def chain(x: Any, y: Any, ops: int) -> Any:
    for _ in range(ops // 4):
        x = ol.tanh(x * y + y) - y
    return x


def build(ops: int) -> tuple[static.Program, Any]:
    with static.program_guard(program := static.Program()):
        return program, chain(static.data("x", [16]), static.data("y", [16]), ops)


def build_and_run_seconds(ops: int) -> float:
    start = time.perf_counter()
    program, result = build(ops)
    static.Executor().run(program, FEED, [result])
    return time.perf_counter() - start


def main() -> None:
    program, result = build(100)
    executor = static.Executor()
    x, y = map(ol.asarray, FEED.values())
    assert np.array_equal(executor.run(program, FEED, [result])[0], chain(x, y, 100))
    calls = lambda: executor.run(program, FEED, [result]), lambda: chain(x, y, 100)
    rounds = [[timeit.timeit(call, number=100) * 1e4 for call in calls] for _ in range(100)]
    in_program, eager = map(min, zip(*rounds, strict=True))
    print(f"100 ops: program {in_program:.1f} us, eager {eager:.1f} us, {eager / in_program:.2f}x")
    for ops in (1000, 10_000, 100_000):
        seconds = min(build_and_run_seconds(ops) for _ in range(3))
        print(f"building and running {ops} ops: {seconds * 1e3:.0f} ms")


if __name__ == "__main__":
    main()
