"""Time programs of small ops beside the same ops run eagerly, and how their cost grows."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from harness import best_time, check_close, fastest, mean_time, report, select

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
    calls = {
        "Executor": as_program(function),
        "to_static": lambda: traced(x, y),
        "eager": lambda: function(x, y),
    }
    for way, call in calls.items():
        check_close(f"{name}, {way}", call(), function(x, y), 0)
    times = fastest(100, {way: partial(mean_time, call, 50) for way, call in calls.items()})
    eager = times.pop("eager")
    for way, seconds in times.items():
        report(f"100 ops, {name}, {way}", seconds, {"oarlock, eagerly": eager})


def build_and_run(ops: int) -> None:
    as_program(repeated(STEPS["elementwise"], ops))()


def main() -> None:
    sizes = {f"building and running {ops:,} ops once": ops for ops in (1000, 10_000, 100_000)}
    for case in select([*STEPS, *sizes], __doc__):
        if case in STEPS:
            compare(case, repeated(STEPS[case], 100))
        else:
            calls = 1 if sizes[case] > 10_000 else 3
            report(case, best_time(partial(build_and_run, sizes[case]), 0, calls), {})


if __name__ == "__main__":
    main()
