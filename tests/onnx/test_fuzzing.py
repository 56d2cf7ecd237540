import ast

from tests.support import IS_FULL, TESTS_PATH, run_process


def test_no_damaged_model_crashes_hangs_or_raises_what_it_should_not():
    count = 100_000 if IS_FULL else 3_000
    result = run_process("-m", "tests.onnx.fuzzing", 0, count, PYTHONPATH=TESTS_PATH)
    assert result.returncode == 0, result.stderr[-5000:]
    tally = ast.literal_eval(result.stdout)
    assert min(tally["refused"], tally["raised"], tally["ran"]) > count / 10
