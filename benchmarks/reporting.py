"""How a benchmark states a figure, so that all.py can tabulate and chart it."""

import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

# Names the file to which a benchmark adds its figures, as lines of JSON.
FIGURES_VARIABLE = "OARLOCK_BENCHMARK_FIGURES"


def amount(value: float, unit: str) -> str:
    if unit == "s":
        value, unit = (value * 1e6, "µs") if value < 1e-3 else (value * 1e3, "ms")
    return f"{value:,.{0 if value >= 100 else 1 if value >= 10 else 2}f} {unit}"


def peak_megabytes() -> float:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0]) * 1024e-6


def report(
    case: str, ours: float, peers: Mapping[str, float], unit: Literal["s", "MB"] = "s"
) -> None:
    """Print oarlock's time or memory beside each peer's. Less is better."""
    others = (
        f"{name} {amount(value, unit)} ({value / ours:.2f}x)" for name, value in peers.items()
    )
    print(f"{case}: oarlock {amount(ours, unit)}", *others, sep=", ", flush=True)
    if path := os.environ.get(FIGURES_VARIABLE):
        with open(path, "a", encoding="utf-8") as file:
            figure = {"case": case, "unit": unit, "ours": ours, "peers": dict(peers)}
            print(json.dumps(figure), file=file)
