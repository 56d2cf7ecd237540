"""With no options, a model gets the inputs that its kind takes."""

import numpy as np
import pytest

from oarlock_cli._models.description import describe
from oarlock_cli._models.feeds import accepted
from oarlock_cli._models.options import Request
from tests.cli.models import as_json, error_of, write_model

DECODER = """int64[batch, sequence_length] input_ids, int64[batch, sequence_length] position_ids,
    int64[batch, "past_sequence_length + 1"] attention_mask, bool[1] use_cache_branch,
    float[batch, 2, past_sequence_length, 8] "past_key_values.0.key" """


def first_feed(folder, inputs, *lengths):
    path = write_model(folder, f"({inputs}) => (float y) {{ y = Constant<value_float = 1.0>() }}")
    return accepted(Request(path, (), (), lengths, None, None), describe(path), len).feed


@pytest.mark.parametrize(
    ("inputs", "shapes"),
    [
        ("float[?, 3, ?, ?] x", [(1, 3, 224, 224)]),
        ("float[a, b1, c, d] pixel_values", [(1, 3, 224, 224)]),
        ("uint8[?, ?, ?, 3] image", [(1, 224, 224, 3)]),
        ("float[time, batch, 5] x", [(32, 1, 5)]),
        ("float[?, ?, ?] input_features", [(1, 80, 3000)]),
        ("float[?, ?] input_values", [(1, 16000)]),
        ("float[?, ?] input, float[2, ?, 8] state, int64 sr", [(1, 576), (2, 1, 8), ()]),
        ('float[1, s] x, float[1, "2*s + 1"] z', [(1, 32), (1, 65)]),
        (DECODER, [(1, 32), (1, 32), (1, 32), (1,), (1, 2, 0, 8)]),
    ],
)
def test_shapes(tmp_path, inputs, shapes):
    assert [item.shape for item in first_feed(tmp_path, inputs).values()] == shapes


def test_a_decoders_inputs_follow_its_cache(tmp_path):
    feed = first_feed(tmp_path, DECODER, "past_sequence_length=5", "sequence_length=2")
    assert feed["attention_mask"].tolist() == [[1] * 7]
    assert feed["position_ids"].tolist() == [[5, 6]] and feed["use_cache_branch"].all()
    assert not first_feed(tmp_path, DECODER)["use_cache_branch"].any()


def test_a_voices_inputs(tmp_path):
    inputs = "int64[b, n1] input, int64[b] input_lengths, float[3] scales, int64 sr, float speed"
    _, *values = first_feed(tmp_path, inputs, "n1=9", "b=2").values()
    assert [item.tolist() for item in values] == [[9, 9], [0, 1, 0], 16000, 1]


def test_ids_and_widths_come_from_the_weights(tmp_path):
    model = write_model(
        tmp_path,
        """(float[?, ?] ids, float[?, ?] x) => (float[?, ?] rows, float[?, 2] y) {
            whole = Cast<to = 7>(ids) rows = Gather(table, whole) y = MatMul(x, w) }""",
        table=np.arange(4, dtype="f4"),
        w=np.ones((13, 2), "f4"),
    )
    report = as_json("run", model)
    assert (report["outputs"][0]["min"], report["outputs"][0]["max"]) == (1, 3)
    assert report["inputs"][1]["shape"] == [1, 13]


def test_further_guesses_follow_a_refusal(tmp_path):
    model = write_model(
        tmp_path,
        """(float[1, 1, h, w] x, int64 k) => (float[?, ?] y, float z) {
            y = Reshape(x, shape)
            minus = Neg(k) twice = Add(minus, minus) z = Gather(one, twice) }""",
        shape=np.array([640, 640]),
        one=np.ones(1, "f4"),
    )
    x, k = as_json("run", model)["inputs"]
    assert (x["shape"], k["source"]) == ([1, 1, 640, 640], "zeros")


def test_a_small_file_cannot_ask_for_much_memory(tmp_path):
    model = write_model(tmp_path, "(float[50000, 50000] x) => (float[?, ?] y) { y = Neg(x) }")
    assert "would take 9536 MiB, over the limit" in error_of("run", model)
