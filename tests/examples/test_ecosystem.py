"""scikit-learn, SciPy and einops on tensors. SciPy takes its switch at import, hence processes."""

import re

from tests.support import ROOT, run_process


def test_results_are_tensors_with_numpys_values():
    result = run_process(ROOT / "tests/examples/ecosystem.py", SCIPY_ARRAY_API="1")
    assert result.stdout == "24 agree\n", result.stderr


def test_the_example():
    result = run_process(ROOT / "examples/scikit_learn_and_scipy.py")
    assert result.returncode == 0, result.stderr
    assert "predictions: a Tensor on cpu" in result.stdout
    assert float(re.search(r"accuracy: (.*)", result.stdout)[1]) > 0.9
    for op in ("matmul", "svd", "take"):
        assert re.search(rf"^{op} +cpu_cpp", result.stdout, re.MULTILINE), result.stdout
