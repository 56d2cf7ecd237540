"""The kit catches each planted fault for the right reason, and its snippets reproduce them."""

import re
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support import clean_environment, run_process

PLANTS = runpy.run_path(str(Path(__file__).with_name("planted.py")))["PLANTS"]


@pytest.fixture(scope="module")
def findings(check):
    status, kernels = check("planted --jobs 2")
    assert status == 1 and len(kernels) == len(PLANTS) >= 20
    return kernels


@pytest.mark.parametrize("plant", PLANTS, ids=lambda plant: plant.name)
def test_a_planted_fault(plant, findings, plugins):
    found = findings[plant.op, plant.dtype]
    assert found["status"] == "failed"
    assert re.search(plant.evidence, f"{found['message']} {found['snippet']}", re.DOTALL), found
    again = run_process("-c", found["snippet"], PYTHONPATH=str(plugins))
    assert again.returncode == 1 and found["message"] in again.stderr


def test_the_same_kernels_pass_once_mended(check):
    status, kernels = check("mended")
    assert status == 0
    assert set(kernels) == {(item.op, item.dtype) for item in PLANTS if item.kernel is None}


@pytest.fixture(scope="module")
def fatal(check):
    status, kernels = check("fatal --timeout 3 --jobs 2")
    assert status == 1
    return {op: item for (op, _), item in kernels.items()}


def test_the_check_outlives_its_workers(fatal):
    faults = {op: item["fault"] for op, item in fatal.items()}
    assert faults == {
        "abs": "crash",
        "ceil": "crash",
        "floor": "hang",
        "sign": "hang",
        "trunc": None,
    }
    assert fatal["trunc"]["status"] == "passed"
    assert "exited with status 0" in fatal["ceil"]["message"]


def test_a_crash_reproduces(fatal, plugins):
    assert f"signal {signal.SIGSEGV:d}" in fatal["abs"]["message"]
    again = run_process("-c", fatal["abs"]["snippet"], PYTHONPATH=str(plugins))
    assert again.returncode == -signal.SIGSEGV


def test_a_hang_reproduces(fatal, plugins):
    assert "(7,)" in fatal["floor"]["snippet"] and "3 seconds" in fatal["floor"]["message"]
    with pytest.raises(subprocess.TimeoutExpired):
        command = [sys.executable, "-c", fatal["floor"]["snippet"]]
        subprocess.run(command, env=clean_environment(PYTHONPATH=str(plugins)), timeout=3)
