"""The GPT-2 example, on the published weights."""

import json

import numpy as np
import pytest

import oarlock as ol
from gpt2 import DEFAULT_MODEL, GPT2, find_model
from tests.support import ROOT, run_process


@pytest.fixture(scope="module")
def folder():
    return find_model(DEFAULT_MODEL)


@pytest.fixture(scope="module")
def reference(request):
    return json.loads(request.path.with_name("gpt2_reference.json").read_text("utf-8"))


def test_scores_and_tokens_match_transformers(folder, reference):
    with ol.use_backend("cpu_cpp", fallback="error"):
        model = GPT2(folder)
        ids = model.tokenizer.encode(reference["prompt"]).ids
        scores = model.logits(ol.asarray(ids), ol.asarray(0), model.new_cache(len(ids)))
        np.testing.assert_allclose(
            scores[::1000], reference["every_1000th_score"], atol=1e-3, rtol=0
        )
        assert list(model.generate(ids, len(reference["tokens"]))) == reference["tokens"]
        drawn = []
        for seed in (1, 1, 2):
            ol.seed(seed)
            drawn.append(list(model.generate(ids, 6, temperature=1)))
        assert drawn[0] == drawn[1] != drawn[2]
        with pytest.raises(ValueError, match="takes 1024 tokens"):
            next(model.generate(ids, 1024))


def test_the_script_prints_the_text(folder, reference):
    arguments = reference["prompt"], "--model", folder, "--tokens", str(len(reference["tokens"]))
    result = run_process(ROOT / "examples/gpt2.py", *arguments, OARLOCK_FALLBACK="error")
    assert result.stdout == reference["text"] + "\n", result.stderr
