"""Measure published ONNX models from their file to the first result, at their peak of memory, and
with a new length on every call.
"""

import os
import random
import re
import statistics
import time
from collections.abc import Callable
from functools import partial
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from harness import Contenders, check_close, interleave, mean_time, peak_megabytes, report, select

ROUNDS = 3
Feed = dict[str, Any]


def resized(feed: Feed, **shapes: tuple[int, ...]) -> Feed:
    return feed | {name: np.resize(feed[name], shape) for name, shape in shapes.items()}


def tokens(feed: Feed, count: int) -> Feed:
    return resized(feed, **dict.fromkeys(feed, (3, count)))


# What makes a feed from the usual one and a number, and the numbers from the largest down.
SWEEPS: dict[str, tuple[Callable[[Feed, int], Feed], range]] = {
    "MiniLM": (tokens, range(56, 25, -1)),
    "MiniLM, int8": (tokens, range(56, 25, -1)),
    "PP-OCRv6 detection": (
        lambda feed, n: resized(feed, x=(1, 3, 32 * (11 + n // 5), 32 * (15 + n % 5))),
        range(19, -1, -1),
    ),
    "PP-OCRv6 recognition": (lambda feed, n: resized(feed, x=(3, 3, 48, n)), range(408, 255, -8)),
    "Silero VAD": (
        lambda feed, n: resized(feed, input=(n, 576), state=(2, n, 128)),
        range(32, 0, -1),
    ),
    "Piper": (
        lambda feed, n: resized(feed, input=(1, n)) | {"input_lengths": np.array([n])},
        range(54, 38, -1),
    ),
}


def opener(name: str, threads: int) -> Callable[[Path], Any]:
    """Import what an engine needs and no more: `oarlock bench` would add itself to both peaks."""
    if name == "oarlock":
        import_module("onnx")
        (module := import_module("oarlock")).set_backend("cpu_cpp")
        return module.onnx.InferenceSession
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    (module := import_module("onnxruntime")).disable_telemetry_events()
    options = module.SessionOptions()
    options.intra_op_num_threads = threads
    return partial(module.InferenceSession, sess_options=options)


def started(name: str, threads: int, path: Path, feed: Feed) -> tuple[float, float, Any]:
    """Return the seconds to the first result, the peak after a second run, and that result."""
    open_session, start = opener(name, threads), time.perf_counter()
    session = open_session(path)
    first = session.run(None, feed)[0]
    seconds = time.perf_counter() - start
    session.run(None, feed)
    return seconds, peak_megabytes(), first


def resident_megabytes() -> float:
    return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def swept(name: str, threads: int, path: Path, feed: Feed, case: str) -> tuple[float, float, float]:
    """Return the median seconds at a new length and at its repeat, and the growth in MB."""
    feed_of, (longest, *others) = SWEEPS[case]
    run = partial(opener(name, threads)(path).run, None)
    mean_time(partial(run, feed_of(feed, longest)), 2)
    before = resident_megabytes()
    random.Random(0).shuffle(others)
    calls = (partial(run, feed_of(feed, number)) for number in others)
    pairs = [(mean_time(call), mean_time(call)) for call in calls]
    repeated = statistics.median(second for _, second in pairs)
    ratio = statistics.median(first / second for first, second in pairs)
    return ratio * repeated, repeated, resident_megabytes() - before


def in_new_process(name: str, *call: Any) -> Any:
    with Contenders([name]) as contenders:
        return contenders.take_turns(1, *call)[name][0]


def main() -> None:
    from onnx_speed import CASES, path_of  # Here, since each new process imports this module.

    import oarlock

    for case in select(SWEEPS, __doc__):
        source, _, feed, tolerance = CASES[case]
        if (path := path_of(case)) is None:
            print(f"{case}: not measured, since {source} is not installed")
            continue
        given, names = (oarlock.get_num_threads(), path, feed), ["oarlock", "ONNX Runtime"]
        turns = {name: partial(in_new_process, name, started, *given) for name in names}
        ours, theirs = interleave(ROUNDS, turns).values()
        check_close(case, ours[0][2], theirs[0][2], tolerance)
        for column, (what, unit) in enumerate([("first result", "s"), ("peak memory", "MB")]):
            own, other = (min(item[column] for item in runs) for runs in (ours, theirs))
            report(f"{case}, {what}", own, {"ONNX Runtime": other}, unit)
        new, repeated, growth = in_new_process("oarlock", swept, *given, case)
        report(f"{case}, new lengths", new, {"oarlock, at a repeated length": repeated})
        print(f"{case}: {len(SWEEPS[case][1]) - 1} shorter lengths added {growth:.1f} MB")


if __name__ == "__main__":
    main()
