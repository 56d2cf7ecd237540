"""What `oarlock bench` and benchmarks/all.py draw, save and read back."""

import itertools
import json
import re
import shutil
import sys

import pytest
from click.testing import CliRunner

from oarlock_cli import main
from oarlock_cli._bench import command, plot
from oarlock_cli._bench.measure import PeerResult, Result
from tests.support import ROOT, run_process


def bench(*arguments):
    return CliRunner().invoke(main, ["bench", *map(str, arguments)], catch_exceptions=False)


def entry(name, seconds, **peers):
    peers = {peer: {"seconds": value} for peer, value in peers.items()}
    return {"name": name, "dtype": "float32", "seconds": seconds, "peers": peers}


def test_a_plot_has_every_size_and_limit_and_its_run_can_be_compared(tmp_path, monkeypatch):
    monkeypatch.setattr(command, "installed_peers", lambda place: ["numpy"])
    monkeypatch.setattr(plot, "_BEYOND_CACHES", (2**16,))
    monkeypatch.setattr(plot, "_SQUARE", (64, 64))
    chart, saved = tmp_path / "times.SVG", tmp_path / "run.json"
    result = bench("add", "matmul", "--shape", "6x8", "--rounds", 1, "--json", "--plot", chart)
    shapes = [item["shape"] for item in json.loads(result.stdout) if item["op"] == "add"]
    assert shapes == [[3, 5], [4, 5], [4, 6], [5, 6], [5, 7], [6, 8]]
    for label in (
        "matmul, float32",
        r"oarlock \(cpu_cpp\)",
        "numpy",
        r"\d GB/s",
        r"\d GFLOP/s",
        "5x7",
        "6x8, 8x6 -(>|&gt;) 6x6",
    ):
        assert re.search(label, chart.read_text("utf-8"))
    saved.write_text(result.stdout)
    assert "geometric mean 1.00x" in bench("--compare", saved, saved).stdout


def test_limits_are_the_best_of_any_library():
    def result(gb_per_s, gflop_per_s, ratio):
        peers = {"numpy": PeerResult(ratio, ratio), "torch": PeerResult(problem="absent")}
        return Result("", "", (), "", "", False, 1, 0, gb_per_s, gflop_per_s, peers)

    results = [result(10, None, 0.5), result(15, None, 2), result(None, 100, 3)]
    assert plot.limits_from(results, []) == (20, 100)
    assert plot.limits_from(results, [result(99, None, 1), result(None, 110, 1)]) == (20, 110)


def test_a_plot_without_matplotlib(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.backend_bases", None)
    result = bench("--plot", tmp_path / "times.png")
    assert result.stderr == "Error: --plot needs matplotlib: pip install 'oarlock[plot]'\n"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_comparing_two_runs(tmp_path, encoding):
    runs = {
        tmp_path / "before": [entry("a", 8, numpy=4, torch=1), entry("b", 1), entry("old", 1)],
        tmp_path / "after": [entry("b", 2), entry("a", 1, numpy=2, torch=None), entry("new", 3)],
    }
    for path, entries in runs.items():
        path.write_text(json.dumps(entries), encoding)
    assert [
        list(item.values()) for item in json.loads(bench("--compare", *runs, "--json").stdout)
    ] == [
        ["a", "float32", 8, 1, 8, 4],
        ["b", "float32", 1, 2, 0.5, None],
        ["old", "float32", 1, None, None, None],
        ["new", "float32", None, 3, None, None],
    ]
    assert "geometric mean 2.00x, lowest 0.50x" in bench("--compare", *runs).stdout
    assert "goes only with --json" in bench("add", "--compare", *runs).stderr


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "line 1 column 1"),
        ("case  dtype  time", "line 1 column 1"),
        ("[" * 100_000, "recursion"),
        ({"name": "a"}, "a list of cases"),
        ([entry("a", 1), {"name": "add", "kernels": {}}], "case 2 must have"),
        *(([entry("a", x)], "seconds of 'a'") for x in (0, "1", None, float("nan"), 10**400)),
        ([entry("a", 1, numpy=-1)], "seconds of numpy on 'a'"),
        ([entry("other", 1)], "no case in common"),
    ],
    ids=itertools.count(),
)
def test_a_bad_run_is_one_message(tmp_path, content, message):
    (good := tmp_path / "good.json").write_text(json.dumps([entry("a", 1)]))
    (bad := tmp_path / "bad.json").write_text(
        content if type(content) is str else json.dumps(content)
    )
    result = bench("--compare", good, bad)
    (line,) = result.stderr.splitlines()
    assert result.exit_code == 1 and "bad.json" in line and message in line


def test_all_tabulates_and_draws_what_benchmarks_report(tmp_path):
    for name in ("all.py", "harness.py"):
        shutil.copy(ROOT / "benchmarks" / name, tmp_path)
    (tmp_path / "broken_speed.py").write_text("raise SystemExit('the results differ')")
    (tmp_path / "toy_speed.py").write_text(
        "from harness import report\n"
        "report('win', 0.002, {'A': 0.008, 'B': 0.005}); report('loss', 2e-6, {'A': 1e-6})\n"
        "report('memory', 100, {'A': 300}, 'MB'); print('a note')"
    )

    def run(*arguments):
        return run_process(tmp_path / "all.py", "--folder", tmp_path / "kept", *arguments)

    first = run("broken", "toy")
    assert first.returncode == 1 and "gave no results: broken" in first.stderr
    assert first.stdout.splitlines()[4:10] == [
        "| win | 2.00 ms | B | 5.00 ms | 2.50 |",
        "| loss | 2.00 µs | A | 1.00 µs | 0.50 |",
        "| memory | 100 MB | A | 300 MB | 3.00 |",
        *("", "```", "a note"),
    ]
    assert run("--saved").stdout == first.stdout
    dots = re.findall(r"<use .*fill: (#\w+)", (tmp_path / "kept/speed.svg").read_text("utf-8"))
    assert len(dots) == len(set(dots)) == 2
    (tmp_path / "kept/toy.json").write_text("{}")
    assert "toy.json is damaged" in run("--saved").stderr


def test_the_harness_selects_checks_and_races_cases(tmp_path):
    shutil.copy(ROOT / "benchmarks/harness.py", tmp_path)
    (script := tmp_path / "toy_speed.py").write_text(
        "from harness import Contenders, check_close, report, select\n"
        "times = {'oarlock': [3, 1, 2], 'peer': [4, 6, 5]}\n"
        "def turn(name, error):\n"
        "    return (times[name].pop(), [error * len(name)]) if name in times else None\n"
        "if __name__ == '__main__':\n"
        "    for case in select(errors := {'right': 0, 'wrong': float('nan')}, 'A toy.'):\n"
        "        with Contenders([*times, 'unable']) as contenders:\n"
        "            best, results = contenders.race(3, turn, errors[case])\n"
        "        check_close(case, *results.values(), 1e-5)\n"
        "        report(case, best.pop('oarlock'), best)\n"
    )
    chosen = run_process(script, "^r")
    assert chosen.stdout == "right: oarlock 1,000 ms, peer 4,000 ms (4.00x)\n" and not chosen.stderr
    assert run_process(script).stderr == "wrong: the results differ by nan\n"
    assert "no case matches 'left'" in run_process(script, "left").stderr
