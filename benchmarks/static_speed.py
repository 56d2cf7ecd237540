"""Time programs of small ops beside the same ops run eagerly, and how their cost grows."""

import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
from reporting import report

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F

FEED = {"x": np.ones((4, 4), np.float32), "y": np.full((4, 4), 0.5, np.float32)}
Step = Callable[[Any, Any], Any]


def with_writes(x: Any, y: Any) -> Any:
    x = x.clone()
    row = x[1]
    x[:, 0] = 0.5
    row *= 0.5
    return x


# Each has four ops.
STEPS: dict[str, Step] = {
    "elementwise": lambda x, y: ol.tanh(x * y + y) - y,
    "that do not fuse": lambda x, y: F.softmax(x @ y) - x.mean(axis=0),
    "views and copies": lambda x, y: ol.concat([x[1:], x[:1]]).reshape([4, 4]),
    "writes in place": with_writes,
}


def repeated(step: Step, ops: int) -> Step:
    def function(x: Any, y: Any) -> Any:
        for _ in range(ops // 4):
            x = step(x, y)
        return x

    return function


def as_program(function: Step) -> Callable[[], Any]:
    with static.program_guard(program := static.Program()):
        result = function(static.data("x", [4, 4]), static.data("y", [4, 4]))
    executor = static.Executor()
    return lambda: executor.run(program, FEED, [result])[0]


def compare(name: str, function: Step) -> None:
    x, y = map(ol.asarray, FEED.values())
    traced = ol.jit.to_static(function)
    calls = as_program(function), lambda: traced(x, y), lambda: function(x, y)
    assert all(np.array_equal(call(), function(x, y)) for call in calls)
    rounds = [[timeit.timeit(call, number=50) / 50 for call in calls] for _ in range(100)]
    in_program, in_trace, eager = map(min, zip(*rounds, strict=True))
    report(f"100 ops, {name}, Executor", in_program, {"oarlock, eagerly": eager})
    report(f"100 ops, {name}, to_static", in_trace, {"oarlock, eagerly": eager})


def build_and_run_seconds(ops: int) -> float:
    start = time.perf_counter()
    as_program(repeated(STEPS["elementwise"], ops))()
    return time.perf_counter() - start


def main() -> None:
    for name, step in STEPS.items():
        compare(name, repeated(step, 100))
    for ops in (1000, 10_000, 100_000):
        seconds = min(build_and_run_seconds(ops) for _ in range(1 if ops > 10_000 else 3))
        report(f"building and running {ops:,} ops once", seconds, {})


if __name__ == "__main__":
    main()
