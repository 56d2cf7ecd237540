"""The MiniLM example on the GPU. OARLOCK_MINILM may name a folder that holds the model."""

import os

import pytest

from minilm import DEFAULT_MODEL, find_model
from tests.support import ROOT, run_process


def test_the_search_gives_what_it_gives_on_the_cpu(tmp_path):
    try:
        folder = find_model(os.environ.get("OARLOCK_MINILM", DEFAULT_MODEL))
    except ValueError as error:
        pytest.skip(f"needs the model: {error}")
    (tmp_path / "lines").write_text("Reset the router.\nBake the bread.\n")
    script = ROOT / "examples/semantic_search.py", tmp_path / "lines", "no wifi", "--model", folder
    on_cpu = run_process(*script)
    on_gpu = run_process(*script, "--device", "gpu", "--profile", OARLOCK_FALLBACK="error")
    assert on_gpu.returncode == 0, on_gpu.stderr
    assert on_cpu.stdout.split()[1] == "Reset" and on_gpu.stdout.startswith(on_cpu.stdout)
    assert " cuda " in on_gpu.stdout and "cpu_cpp" not in on_gpu.stdout
