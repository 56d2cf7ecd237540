"""Time ops alone, and in two processes that each use every core, beside PyTorch.

These are mean times, since the best would hide the stalls.
"""

import importlib
import statistics
import time
from concurrent.futures import ProcessPoolExecutor

from harness import Contenders, report, select

SECONDS = 0.5
CASES = {"add 512x512": "x + x", "matmul 512x512x512": "x @ x"}


def mean_seconds(library: str, expression: str, start: float) -> float:
    names = {"x": importlib.import_module(library).ones([512, 512])}
    code = compile(expression, "<case>", "eval")
    eval(code, names)
    time.sleep(max(start - time.monotonic(), 0))
    calls, begun = 0, time.monotonic()
    while (elapsed := time.monotonic() - begun) < SECONDS:
        eval(code, names)
        calls += 1
    return elapsed / calls


def idle_share(library: str) -> float:
    """Return the share of one core that the process uses in the second after its last op."""
    mean_seconds(library, "x + x", 0)
    before = time.process_time()
    time.sleep(1)
    return time.process_time() - before


def timed(library: str, pools: list[ProcessPoolExecutor], expression: str) -> float:
    start = time.monotonic() + 0.2
    running = [pool.submit(mean_seconds, library, expression, start) for pool in pools]
    return statistics.mean(item.result() for item in running)


def main() -> None:
    cases = select(CASES, __doc__)
    times, idle = {}, {}
    for library in ("oarlock", "torch"):
        with Contenders(["first", "second"]) as contenders:
            first, second = contenders.pools.values()
            idle[library] = max(
                pool.submit(idle_share, library).result() for pool in (first, second)
            )
            times[library] = {
                f"{case}, {company}": timed(library, pools, CASES[case])
                for case in cases
                for company, pools in (("alone", [first]), ("two processes", [first, second]))
            }
    for case, seconds in times["oarlock"].items():
        report(case, seconds, {"PyTorch": times["torch"][case]})
    print(f"Idle, oarlock uses {idle['oarlock']:.2%} of a core, and PyTorch {idle['torch']:.2%}.")


if __name__ == "__main__":
    main()
