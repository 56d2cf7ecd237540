"""Reproduce the CPU figures of docs/performance.md, and draw the README's chart.

Each part's results are saved, and the chart shows all that the folder holds.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from importlib import util
from pathlib import Path
from typing import Any

import click
from harness import FIGURES_VARIABLE, amount

HERE = Path(__file__).resolve().parent
SUITES = ["small", "small-odd", "large", "large-odd", "everyday", "everyday-odd"]
ROUNDS = 8
MOST_CREDIT = 4
SCRIPTS = {
    path.stem.removesuffix("_speed"): path
    for path in [*sorted(HERE.glob("*_speed.py")), HERE / "slow_cases.py", HERE / "footprint.py"]
    if not path.name.startswith("cuda")
}
PARTS = [*SUITES, *SCRIPTS]
PEER_NAMES = {"numpy": "NumPy", "torch": "PyTorch", "paddle": "Paddle"}
TITLES = {
    "small": "Small ops",
    "small-odd": "Small ops, odd shapes",
    "large": "Large ops",
    "large-odd": "Large ops, odd shapes",
    "everyday": "Everyday calls",
    "everyday-odd": "Everyday calls, odd shapes",
    "gpt2": "GPT-2",
    "llm": "SmolLM2",
    "slow_cases": "Known slow cases",
    "minilm": "all-MiniLM-L6-v2",
    "resnet": "ResNet-18",
    "onnx": "ONNX models",
    "sessions": "ONNX sessions: starting, memory and new lengths",
    "networks": "Convolutional networks",
    "static": "Static programs",
    "plans": "Plans",
    "layers": "Layers",
    "plugin": "Plugins",
    "compiler": "The compiler example",
    "sharing": "Sharing the cores",
    "footprint": "Starting up",
}
WIN, LOSS = "#1f77b4", "#d95f02"

Figure = dict[str, Any]  # As `harness.report` writes it.


def title(part: str) -> str:
    return TITLES.get(part, part.replace("_", " ").capitalize())


def ratio(figure: Figure) -> float:
    return min(figure["peers"].values()) / figure["ours"]


def timed_beside_peers(figures: list[Figure]) -> list[Figure]:
    return [item for item in figures if item["unit"] == "s" and item["peers"]]


def run_suite(suite: str) -> dict[str, Any]:
    options = ["--suite", suite, "--rounds", str(ROUNDS), "--json"]
    options += ["--backend", "cpu_cpp"]
    cases = json.loads(
        subprocess.check_output([sys.executable, "-m", "oarlock_cli", "bench", *options])
    )
    figures, notes = [], []
    for case in cases:
        peers = {PEER_NAMES[name]: item for name, item in case["peers"].items()}
        times = {name: item["seconds"] for name, item in peers.items() if item["seconds"]}
        figures.append({"case": case["name"], "unit": "s", "ours": case["seconds"], "peers": times})
        notes += [
            f"{name} was not timed on {case['name']}: {item['problem']}"
            for name, item in peers.items()
            if item["problem"]
        ]
    return {"figures": figures, "output": "\n".join(notes)}


def run_script(path: Path) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        (file := Path(folder) / "figures").touch()
        variables = os.environ | {FIGURES_VARIABLE: str(file), "PYTHONUTF8": "1"}
        output = subprocess.check_output([sys.executable, path], env=variables, encoding="utf-8")
        figures = list(map(json.loads, file.read_text("utf-8").splitlines()))
    tabulated = tuple(f"{item['case']}: oarlock " for item in figures)
    others = (line for line in output.splitlines() if not line.startswith(tabulated))
    return {"figures": figures, "output": "\n".join(others)}


def markdown(part: str, results: dict[str, Any]) -> str:
    lines = [f"## {title(part)}", ""]
    if figures := results["figures"]:
        lines += ["| Case | oarlock | Best peer | Its figure | Ratio |", "|---|--:|---|--:|--:|"]
        for item in figures:
            cells = [item["case"], amount(item["ours"], item["unit"]), "", "", ""]
            if peers := item["peers"]:
                best = min(peers, key=peers.get)
                cells[2:] = best, amount(peers[best], item["unit"]), f"{ratio(item):.2f}"
            lines.append(f"| {' | '.join(cells)} |")
        if part in SUITES:
            mean = statistics.geometric_mean(map(ratio, timed_beside_peers(figures)))
            lines.append(f"| **Geometric mean** | | | | **{mean:.2f}** |")
            capped = (min(ratio(item), MOST_CREDIT) for item in timed_beside_peers(figures))
            mean = statistics.geometric_mean(capped)
            lines.append(f"| With no case above {MOST_CREDIT} | | | | {mean:.2f} |")
        lines.append("")
    if results["output"]:
        lines += ["```", results["output"], "```", ""]
    return "\n".join(lines)


def draw(saved: dict[str, dict[str, Any]], path: Path) -> None:
    import matplotlib.figure

    rows = {
        title(part): sorted(map(ratio, figures))
        for part, results in saved.items()
        if (figures := timed_beside_peers(results["figures"]))
    }
    if not rows:
        return
    chart = matplotlib.figure.Figure(figsize=(7.5, 0.8 + 0.34 * len(rows)), layout="constrained")
    axes = chart.add_subplot()
    # Neighbours in a row take turns at three heights, so that none hides another.
    points = [
        (value, row + (0, 0.2, -0.2)[index % 3])
        for row, ratios in enumerate(rows.values())
        for index, value in enumerate(ratios)
    ]
    for colour, is_win in ((WIN, True), (LOSS, False)):
        if chosen := [point for point in points if (point[0] >= 1) == is_win]:
            axes.plot(*zip(*chosen, strict=True), "o", color=colour, markersize=4, alpha=0.8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set_xlabel(
        "Times as fast as the fastest peer. Each dot is a case; orange ones are losses."
    )
    axes.set_yticks(range(len(rows)), list(rows))
    axes.set_ylim(len(rows) - 0.5, -0.5)
    axes.tick_params(left=False)
    axes.grid(axis="x", alpha=0.3)
    axes.spines[["left", "right", "top"]].set_visible(False)
    # Text stays text, and the same results give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "oarlock"}):
        chart.savefig(path, metadata={"Date": None})
    click.echo(f"Drew {path}", err=True)


def read_saved(folder: Path) -> dict[str, dict[str, Any]]:
    saved = {}
    for part in PARTS:
        if (path := folder / f"{part}.json").exists():
            try:
                saved[part] = json.loads(path.read_bytes())
                markdown(part, saved[part])
            except (ValueError, LookupError, TypeError, ArithmeticError) as error:
                raise click.ClickException(
                    f"{path} is damaged; run {part} again ({error!r})"
                ) from None
    return saved


@click.command(help=__doc__, context_settings={"show_default": True})
@click.argument("parts", nargs=-1, type=click.Choice(PARTS))
@click.option(
    "--folder",
    type=click.Path(file_okay=False, path_type=Path),
    default=HERE.parent / "build/benchmarks",
    help="Where the results are kept.",
)
@click.option("--saved", is_flag=True, help="Run nothing: print and draw the saved results.")
@click.option(
    "--chart",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Where the chart goes, if not in the folder. The README's is docs/speed.svg.",
)
def main(parts: tuple[str, ...], folder: Path, saved: bool, chart: Path | None) -> None:
    if util.find_spec("matplotlib") is None:
        raise click.ClickException("the chart needs matplotlib: pip install '.[plot]'")
    folder.mkdir(parents=True, exist_ok=True)
    missing = []
    if saved:
        results = read_saved(folder)
        missing = [part for part in parts or (() if results else PARTS) if part not in results]
        for part in results:
            if part in (parts or PARTS):
                click.echo(markdown(part, results[part]))
    for part in () if saved else parts or PARTS:
        click.echo(f"Running {part}", err=True)
        try:
            found = run_script(SCRIPTS[part]) if part in SCRIPTS else run_suite(part)
        except subprocess.CalledProcessError:  # It has printed why.
            missing.append(part)
            continue
        (folder / f"{part}.json").write_text(json.dumps(found, indent=1), "utf-8")
        click.echo(markdown(part, found))
    if missing:
        raise click.ClickException(
            f"no chart was drawn, since these gave no results: {', '.join(missing)}"
        )
    draw(read_saved(folder), chart or folder / "speed.svg")


if __name__ == "__main__":
    main()
