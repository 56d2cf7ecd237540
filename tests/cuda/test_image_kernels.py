"""What only the stand-in can show of the image kernels: their memory, and that tests see faults."""

from pathlib import Path

import pytest

from tests.cuda import emulation
from tests.support import run_process, run_python


@pytest.mark.parametrize("groups", [1, 16])
def test_convolution_needs_little_beyond_its_operands(standin, groups):
    script = f"""
        from oarlock import introspect
        ops = {{info.name: info.function for info in introspect.ops()}}
        ol.set_device("gpu")
        x, weight = ol.ones([1, 16, 48, 48]), ol.ones([16, 16 // {groups}, 3, 3])
        geometry = (1, 1), None, (1, 1), {groups}
        print(ops["conv2d"](x, weight, None, *geometry)[0, 0, 1, 1].item())
        print(ops["conv2d_input_grad"](x, weight, (48, 48), *geometry)[0, 0, 1, 1].item())
        print(ops["conv2d_weight_grad"](x, x, (3, 3), *geometry)[0, 0, 1, 1].item())
    """
    two_images = 2 * 16 * 48 * 48 * 4
    found = run_python(script, **standin, STANDIN_MEMORY=str(int(1.2 * two_images)))
    assert list(map(float, found.split())) == [144 / groups, 144 / groups, 48 * 48]


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("__syncthreads();  // One slab is whole, and the other is free.", ""),
        ("lesser(begin + a.chunk_length, a.terms.count)", "a.terms.count"),
    ],
    ids=["missing barrier", "overlapping chunks"],
)
def test_faults_planted_in_convolution_are_caught(standin, tmp_path, old, new):
    variables = emulation.with_fault(standin, tmp_path, "convolution.cuh", old, new)
    variables["PYTEST_ADDOPTS"] = ""
    test = Path(__file__).parent / "on_gpu/test_images.py::test_convolution_and_its_gradients"
    result = run_process("-m", "pytest", "-xq", "-p", "no:cacheprovider", test, **variables)
    assert result.returncode == 1
    assert "Arrays are not equal" in result.stdout
