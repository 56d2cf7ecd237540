"""The Llama and chat examples, beside transformers."""

import json

import numpy as np
import pytest
import torch
import transformers as hub
from click.testing import CliRunner

import chat
import oarlock as ol
from llama import DEFAULT_MODEL, Llama, Text, find_model

pytestmark = pytest.mark.usefixtures("torch_on_one_thread")

IDS = np.random.default_rng(0).integers(0, 50, 23).tolist()
TRAINED = {"factor": 4.0, "original_max_position_embeddings": 16, "rope_theta": 500.0}
LLAMA3 = {"rope_type": "llama3", "low_freq_factor": 1.0, "high_freq_factor": 2.0} | TRAINED
VARIANTS = {
    "tied": {"tie_word_embeddings": True},
    "biases": {"attention_bias": True, "mlp_bias": True, "head_dim": 12, "num_key_value_heads": 4},
    "linear": {"rope_parameters": {"rope_type": "linear", "factor": 3.0, "rope_theta": 500.0}},
    "llama3": {"rope_parameters": LLAMA3},
    "yarn": {"model_type": "qwen2", "rope_parameters": {"rope_type": "yarn"} | TRAINED},
    "window": {"model_type": "mistral", "sliding_window": 5, "num_key_value_heads": 1},
}


def saved_model(folder, **settings):
    sizes = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "vocab_size": 50}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2, "max_position_embeddings": 64}
    torch.manual_seed(0)
    config = hub.AutoConfig.for_model(**{"model_type": "llama"} | sizes | heads | settings)
    model = hub.AutoModelForCausalLM.from_config(config).eval().requires_grad_(False)
    for parameter in model.parameters():
        parameter += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder, max_shard_size="1GB" if config.tie_word_embeddings else "30KB")
    return model


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def scores_in_steps(model, ends=(9, 10, 11, 23)):
    cache, found = model.new_cache(40), []
    with ol.no_grad(), ol.use_backend("cpu_cpp", fallback="error"):
        for start, end in zip((0, *ends), ends, strict=False):
            found.append(model.next_scores(ol.asarray(IDS[start:end]), ol.asarray(start), cache))
    return ol.stack(found).numpy()


def their_scores(model):
    return model(torch.tensor([IDS])).logits[0, [8, 9, 10, 22]].numpy()


@pytest.mark.parametrize("variant", VARIANTS)
def test_scores_match_transformers(tmp_path, variant):
    theirs = saved_model(tmp_path, **VARIANTS[variant])
    np.testing.assert_allclose(scores_in_steps(Llama(tmp_path)), their_scores(theirs), atol=1e-4)


def test_rope_settings_as_older_folders_have_them(tmp_path):
    theirs, scaling = saved_model(tmp_path, rope_parameters=LLAMA3), dict(LLAMA3)
    older = {"rope_theta": scaling.pop("rope_theta"), "rope_scaling": scaling}
    edit(tmp_path / "config.json", rope_parameters=None, **older)
    np.testing.assert_allclose(scores_in_steps(Llama(tmp_path)), their_scores(theirs), atol=1e-4)


@pytest.mark.parametrize(
    ("weights", "error"),
    [
        ({"dtype": "float16"}, 0.005),
        ({"dtype": "bfloat16"}, 0.03),
        ({"bits": 8}, 0.05),
        ({"bits": 4}, 0.6),
    ],
)
def test_smaller_weights_stay_close_and_fused(tmp_path, weights, error):
    wanted, model = (
        their_scores(saved_model(tmp_path, **VARIANTS["tied"])),
        Llama(tmp_path, **weights),
    )
    assert (
        error / 30
        < np.linalg.norm(scores_in_steps(model) - wanted) / np.linalg.norm(wanted)
        < error
    )
    with ol.profile() as profile:
        scores_in_steps(model, [1])
    calls = {row.op: row.calls for row in profile.rows}
    assert (calls["fused_grouped_attention"], calls["fused_rotary"], calls["rms_norm"]) == (2, 4, 5)


def test_a_text_goes_on_from_what_its_cache_has(tmp_path, monkeypatch):
    monkeypatch.setattr("llama._TOKENS_AT_ONCE", 7)
    theirs, text = saved_model(tmp_path), Text(Llama(tmp_path))
    for prompt in (IDS[:4], IDS, IDS[:9] + IDS[:3], IDS[:9], IDS[5:]):
        wanted = list(prompt)
        for _ in range(5):
            wanted.append(int(theirs(torch.tensor([wanted])).logits[0, -1].argmax()))
        assert [*prompt, *text.generate(prompt, 5)] == wanted
    with pytest.raises(ValueError, match="takes 1 to 64 tokens"):
        next(text.generate(IDS, 42))


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "gemma"}, "model_type must be one of llama"),
        ({"hidden_act": "gelu"}, "hidden_act must be 'silu'"),
        ({"rope_scaling": {"type": "dynamic", "factor": 2}}, "rope_type must be .* 'dynamic'"),
        ({"rope_parameters": {"partial_rotary_factor": 0.5}}, "partial_rotary_factor must be 1"),
        ({"rope_parameters": [1]}, "rope_parameters must be a table"),
        ({"num_attention_heads": 0}, "num_attention_heads must not be 0"),
        ({"num_key_value_heads": 3}, "must divide the heads"),
        ({"head_dim": 4}, r"q_proj.weight must be floating point of shape \(16, 32\)"),
        ({"num_hidden_layers": 3}, "lacks model.layers.2"),
        ({"num_hidden_layers": 1}, "no use for: model.layers.1"),
    ],
)
def test_what_cannot_be_honoured_is_refused(tmp_path, changes, cause):
    saved_model(tmp_path)
    edit(tmp_path / "config.json", **changes)
    with pytest.raises(ValueError, match=cause):
        Llama(tmp_path)


def test_templates(tmp_path):
    folder = find_model(DEFAULT_MODEL)
    messages = [{"role": role, "content": "é\n"} for role in ("user", "assistant", "user")]
    wanted = hub.AutoTokenizer.from_pretrained(folder).apply_chat_template(
        messages, tokenize=False, add_generation_prompt=True
    )
    assert chat.Template(folder).prompt(messages) == wanted
    (tmp_path / "tokenizer_config.json").write_text('{"bos_token": {"content": "<s>"}}')
    with pytest.raises(ValueError, match="has no chat template"):
        chat.Template(tmp_path)
    (own := tmp_path / "chat_template.jinja").write_text(
        "{{ bos_token }}{{ messages[0] | tojson }}"
    )
    assert chat.Template(tmp_path).prompt(messages) == '<s>{"role": "user", "content": "é\\n"}'
    own.write_text("{{ raise_exception('roles must alternate') }}")
    with pytest.raises(ValueError, match="failed: roles must alternate"):
        chat.Template(tmp_path).prompt(messages)


def test_the_published_model_remembers_the_conversation():
    lines = "What is the capital of France?\n\nAnd of Italy?\n"
    result = CliRunner().invoke(
        chat.main, ["--tokens", "12", "--bits", "8"], lines, catch_exceptions=False
    )
    first, second = result.stdout.splitlines()
    assert first == "The capital of France is Paris." and "Rome" in second
