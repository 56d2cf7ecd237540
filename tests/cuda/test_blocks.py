"""Products and attention on the stand-in: what they launch, and what they do without cuBLAS."""

import json

import pytest

from tests.cuda.emulation import with_fault
from tests.cuda.test_standin import check
from tests.support import ROOT, run_python


def test_a_warm_plan_is_one_graph_of_at_most_twelve_kernels_a_layer(standin, tmp_path):
    script = f"""
        import ctypes, pathlib, sys
        sys.path[:0] = {str(ROOT)!r}, {str(ROOT / "examples")!r}
        from tests.cuda.small_transformers import decoder, encoder, sentences
        driver, names = ctypes.CDLL("libcuda.so.1"), ["launches", "graph_launches", "graph_tasks"]
        launches, graphs, tasks = (ctypes.c_long.in_dll(driver, f"standin_{{x}}") for x in names)

        def count(function, *arguments):
            for _ in range(4):
                launches.value = graphs.value = tasks.value = 0
                function(*arguments)
            assert (graphs.value, launches.value) == (1, 1)  # The other copies the result out.
            return tasks.value

        def encoding(layers):
            return count(encoder(layers, "gpu"), *sentences(2, 20, "gpu"))

        @ol.no_grad()
        def decoding(layers):
            model = decoder(pathlib.Path({str(tmp_path)!r}), layers, "gpu")
            return count(model.next_scores, ol.asarray([3]), ol.asarray(5), model.new_cache(40))

        print(encoding(2) - encoding(1), decoding(2) - decoding(1))
    """
    counts = list(map(int, run_python(script, **standin).split()))
    assert all(0 < count <= 12 for count in counts), counts


def test_a_missing_cublas_is_named_once(standin):
    script = """
        import warnings
        from oarlock._ops.quantized.integers import integer_linear
        from oarlock_cuda import _libraries
        def refuse(name):
            raise _libraries.MissingLibraryError(name, 13)
        x = ol.ones((3, 70), device="gpu")
        _libraries.load = refuse
        codes = x.astype("uint8")
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = [x @ x.T, ol.nn.functional.linear(x, x.T, x[:, 0])]
            results.append(integer_linear(codes, codes.T))
        print([item[2, 1].item() for item in results])
        print(*(item.message for item in caught), sep="\\n")
    """
    values, warning = run_python(script, **standin).splitlines()
    assert values == "[70.0, 71.0, 70]"
    assert "cublas library for CUDA 13 is missing" in warning and "pip install" in warning


@pytest.mark.parametrize(
    ("op", "file", "old", "new"),
    [
        (
            "fused_attention",
            "attention.cuh",
            "__syncthreads();  // The queries and keys are used up.",
            "",
        ),
        ("dequantize_groups", "weights.cuh", "runs[0] >= a", "runs[0] > a"),
    ],
    ids=["missing barrier", "one thread too many"],
)
def test_planted_faults_are_caught(standin, tmp_path, op, file, old, new):
    variables = with_fault(standin, tmp_path, file, old, new)
    result = check("--op", op, "--dtype", "float32", "--quick", "--json", **variables)
    assert json.loads(result.stdout)["kernels"][0]["status"] == "failed"
