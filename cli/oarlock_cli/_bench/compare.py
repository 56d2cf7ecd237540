"""Comparing two saved runs of `oarlock bench --json`."""

import json
import statistics
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import NamedTuple

import click

from oarlock_cli._terminal import BASELINE, duration, print_json, print_table


class _Timing(NamedTuple):
    seconds: float
    peers: dict[str, float]  # Each peer's seconds.


@dataclass(frozen=True)
class Change:
    """One entry of the JSON output. docs/cli.md describes the fields."""

    name: str
    dtype: str
    before: float | None
    after: float | None
    speedup: float | None
    speedup_beside_peers: float | None


def _seconds(value: object, where: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 1e-15 < value < 1e15:
        raise ValueError(f"the seconds of {where} must be a time above 0, got {value!r}")
    return value


def _timings(entries: object) -> dict[tuple[str, str], _Timing]:
    if not isinstance(entries, list) or not entries:
        raise ValueError("it must hold a list of cases")
    timings: dict[tuple[str, str], _Timing] = {}
    for number, entry in enumerate(entries, 1):
        match entry:
            case {"name": str(name), "dtype": str(dtype), "seconds": own, "peers": dict(peers)}:
                theirs = {
                    peer: _seconds(item["seconds"], f"{peer} on {name!r}")
                    for peer, item in peers.items()
                    if isinstance(item, dict) and item.get("seconds") is not None
                    if peer != BASELINE  # Its change is no measure of the load.
                }
                timing = _Timing(_seconds(own, repr(name)), theirs)
            case _:
                raise ValueError(f"case {number} must have a name, a dtype, seconds and peers")
        earlier = timings.get((name, dtype), timing)  # A repeated case keeps its best time.
        timings[name, dtype] = min(earlier, timing, key=lambda item: item.seconds)
    return timings


def _read(path: Path) -> dict[tuple[str, str], _Timing]:
    try:
        return _timings(json.loads(path.read_bytes()))
    except OSError as error:
        raise click.FileError(str(path), error.strerror) from None
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is not the output of `oarlock bench --json`: {error}") from None


def _change(name: str, dtype: str, before: _Timing | None, after: _Timing | None) -> Change:
    speedup = beside_peers = None
    if before and after:
        speedup = before.seconds / after.seconds
        if common := before.peers.keys() & after.peers.keys():
            old, new = (min(timing.peers[peer] for peer in common) for timing in (before, after))
            beside_peers = speedup * new / old
    seconds = (timing.seconds if timing else None for timing in (before, after))
    return Change(name, dtype, next(seconds), next(seconds), speedup, beside_peers)


def compare(first: Path, second: Path, as_json: bool) -> None:
    before, after = _read(first), _read(second)
    changes = [_change(*key, before.get(key), after.get(key)) for key in before | after]
    speedups = [change.speedup for change in changes if change.speedup]
    if not speedups:
        raise ValueError(f"{first} and {second} have no case in common")
    if as_json:
        print_json(list(map(asdict, changes)))
        return
    rows = [
        [
            item.name,
            item.dtype,
            *(duration(seconds) if seconds else "-" for seconds in (item.before, item.after)),
            *(f"{x:.2f}x" if x else "-" for x in (item.speedup, item.speedup_beside_peers)),
        ]
        for item in changes
    ]
    print_table(["case", "dtype", "before", "after", "speedup", "beside peers"], rows, 2)
    click.echo(
        "\nAbove 1, the second run is faster. The last column takes out the fastest peer's change."
        f"\nSpeedup: geometric mean {statistics.geometric_mean(speedups):.2f}x, "
        f"lowest {min(speedups):.2f}x."
    )
