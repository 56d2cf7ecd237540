"""The OpenCL example. Each test is a process, since a driver's threads do not survive a fork."""

import json
import os
import re
import tomllib

import pytest

from tests.support import IS_FULL, ROOT, TESTS_PATH, run_process, run_python

PACKAGE = ROOT / "examples/opencl_device"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The variables for a process that has the package, by the entry point that it declares."""
    folder = tmp_path_factory.mktemp("opencl")
    entries = tomllib.loads((PACKAGE / "pyproject.toml").read_text())["project"]["entry-points"]
    (metadata := folder / "oarlock_opencl-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: oarlock-opencl\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text(
        f"[oarlock]\nopencl = {entries['oarlock']['opencl']}"
    )
    return {"PYTHONPATH": os.pathsep.join(map(str, [folder, PACKAGE, TESTS_PATH]))}


def reason_in(variables):
    code = "from oarlock import introspect; print(introspect.find_backend('opencl').reason)"
    return run_python(code, **variables)


@pytest.fixture(scope="module")
def opencl(installed):
    """Those variables, with no fallback allowed."""
    if (reason := reason_in(installed)).startswith("no OpenCL driver"):
        pytest.skip(reason)
    assert reason == "None"
    return installed | {"OARLOCK_FALLBACK": "error"}


def test_with_no_driver_it_says_so(installed, tmp_path):
    assert reason_in(installed | {"OCL_ICD_VENDORS": str(tmp_path)}).startswith("no OpenCL driver")


def test_it_passes_the_kit(opencl):
    options = ["--json", "--jobs", "2", *([] if IS_FULL else ["--quick"])]
    result = run_process("-m", "oarlock_cli", "check", "opencl", *options, **opencl)
    report = json.loads(result.stdout)
    checked = [*report["kernels"], *report["decompositions"]]
    assert result.returncode == 0, [item for item in checked if item["fault"]]
    passed = {item["op"] for item in checked if item["status"] == "passed"}
    assert {"fused_conv2d", "fused_linear", "fused_map", "conv2d_weight_grad"} <= passed


@pytest.mark.parametrize(
    ("name", "feed"),
    [
        (
            "minilm",
            """{
                "input_ids": random.integers(1000, 20000, (2, 19)),
                "attention_mask": (np.arange(19) < [[19], [7]]).astype("int64"),
                "token_type_ids": np.zeros((2, 19), "int64"),
            }""",
        ),
        ("detection", "{'x': page(160, 96)}"),
        ("recognition", "{'x': page(120, 48).repeat(2, 0)}"),
    ],
    ids=["minilm", "detection", "recognition"],
)
def test_a_published_model_gives_onnx_runtimes_outputs(opencl, name, feed):
    code = f"""
        import numpy as np
        from PIL import Image, ImageDraw
        from oarlock import onnx
        from tests.support.onnx_models import assert_same_outputs, published, runtime_session

        def page(*size):
            image = Image.new("RGB", size, "white")
            ImageDraw.Draw(image).text((8, 6), "oarlock", "black", font_size=30)
            return np.array(image, "float32").transpose(2, 0, 1)[None] / 127.5 - 1

        random, path = np.random.default_rng(0), published({name!r})
        feed = {feed}
        ol.set_device("opencl")
        session = onnx.InferenceSession(path)
        for _ in range(2):
            with ol.profile() as recording:
                found = session.run(None, feed)
            assert_same_outputs(found, runtime_session(path).run(None, feed), 2e-4)
        print(*{{row.backend for row in recording.rows}})
    """
    assert run_python(code, **opencl) == "opencl"


@pytest.mark.parametrize("mode", [[], ["--static"]] if IS_FULL else [[]])
def test_it_trains_the_digit_classifier(opencl, mode, tmp_path):
    options = *mode, "--device", "opencl", "--epochs", 5, "--plot", tmp_path / "loss.png"
    result = run_process(ROOT / "examples/train_digits.py", *options, **opencl)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"450 held-out digits: (.*)%", result.stdout)[1]) > 95


def test_memory_and_errors(opencl):
    code = """
        import pytest

        x = ol.arange(6.0, device="opencl")
        with pytest.raises(MemoryError):
            ol.empty([2**50], device="opencl")
        with pytest.raises(ValueError, match="OpenCL offers"):
            x.to("opencl:99")
        with pytest.raises(IndexError, match="index 6 is out of range"):
            x.take([6]).tolist()
        print((x[1::2] * 1e39).tolist(), x[4:].tolist())
    """
    assert run_python(code, **opencl) == "[inf, inf, inf] [4.0, 5.0]"
