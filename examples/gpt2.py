"""Continue a text with GPT-2, one token at a time, from a cache of keys and values.

python examples/gpt2.py "The first rowing boats were"
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import click
from tokenizers.decoders import DecodeStream

import oarlock as ol
from hub import Settings, model_folder, read_tokenizer
from oarlock import Tensor
from oarlock.nn import functional as F

DEFAULT_MODEL = "openai-community/gpt2"


def find_model(name: str) -> Path:
    return model_folder(name, ["config.json", "model.safetensors", "tokenizer.json"])


class GPT2:
    def __init__(self, folder: Path) -> None:
        self._config = Settings(folder / "config.json")
        kind = self._config.get("model_type"), self._config.get("activation_function")
        if kind != ("gpt2", "gelu_new"):
            raise ValueError(f"the model in {folder} must be GPT-2 with gelu_new, got {kind}")
        self._config.require(int, "n_layer", "n_head", "n_embd", "n_positions", "eos_token_id")
        self._config.require(float, "layer_norm_epsilon")
        self._weights = {
            name.removeprefix("transformer."): weight.astype(ol.float32, copy=False)
            for name, weight in ol.load(folder / "model.safetensors").items()
            if not name.endswith((".attn.bias", ".attn.masked_bias"))  # Copies of the causal mask.
        }
        self.tokenizer = read_tokenizer(folder)
        # The position is a tensor, so one trace serves every token after the prompt.
        self._next_logits = ol.jit.to_static(self.logits)

    def new_cache(self, length: int) -> Tensor:
        """Return room for the keys and values of that many tokens."""
        layers, heads = self._config["n_layer"], self._config["n_head"]
        return ol.empty([layers, 2, heads, length, self._config["n_embd"] // heads])

    def logits(self, ids: Tensor, start: Tensor, cache: Tensor) -> Tensor:
        """Return the scores for the token after `ids`, which follow `start` tokens in the cache."""
        count = ids.shape[0]
        positions = start + ol.arange(count)
        x = F.embedding(ids, self._weights["wte.weight"])
        x += F.embedding(positions, self._weights["wpe.weight"])
        end: Any = start + count
        mask = ol.where(ol.arange(end) <= positions[:, None], 0.0, -math.inf)
        for index, layer_cache in enumerate(cache[..., :end, :]):
            name = f"h.{index}"
            parts = self._linear(f"{name}.attn.c_attn", self._norm(f"{name}.ln_1", x))
            parts = parts.reshape([count, 3, self._config["n_head"], -1]).transpose([1, 2, 0, 3])
            layer_cache[:, :, start:] = parts[1:]
            query, (keys, values) = parts[0], layer_cache
            weights = F.softmax(query @ keys.mT / math.sqrt(query.shape[-1]) + mask)
            attended = (weights @ values).transpose([1, 0, 2]).reshape(x.shape)
            x = x + self._linear(f"{name}.attn.c_proj", attended)
            hidden = self._linear(f"{name}.mlp.c_fc", self._norm(f"{name}.ln_2", x))
            x = x + self._linear(f"{name}.mlp.c_proj", F.gelu(hidden, approximate=True))
        return ol.matmul(self._weights["wte.weight"], self._norm("ln_f", x[-1]))

    def generate(self, prompt: Sequence[int], count: int, temperature: float = 0) -> Iterator[int]:
        """Yield up to `count` more tokens: the likeliest each time, at a temperature of 0."""
        end_of_text, longest = self._config["eos_token_id"], self._config["n_positions"]
        ids = list(prompt) or [end_of_text]
        if len(ids) + count > longest:
            raise ValueError(
                f"the model takes {longest} tokens, got {len(ids)} in the prompt and {count} more"
            )
        # Few sizes of cache, so few traces.
        cache = self.new_cache(min(longest, 128 * math.ceil((len(ids) + count) / 128)))
        start, forward = 0, self.logits
        for _ in range(count):
            scores = forward(ol.asarray(ids), ol.asarray(start), cache)
            if temperature > 0:  # With this noise, each token wins as often as it is likely.
                scores = scores - temperature * ol.log(-ol.log(ol.rand(scores.shape)))
            if (token := int(scores.argmax())) == end_of_text:
                return
            yield token
            ids, start, forward = [token], start + len(ids), self._next_logits

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = self._weights[f"{name}.weight"], self._weights[f"{name}.bias"]
        return F.layer_norm(x, x.shape[-1], weight, bias, self._config["layer_norm_epsilon"])


@click.command(help="Print PROMPT and what GPT-2 adds to it.")
@click.argument("prompt")
@click.option("--model", default=DEFAULT_MODEL, show_default=True, help="A hub name or a folder.")
@click.option(
    "--tokens", type=click.IntRange(min=0), default=40, show_default=True, help="How many."
)
@click.option(
    "--temperature", type=click.FloatRange(0, 100), default=0.0, help="Above 0, it draws at random."
)
@click.option("--seed", type=int, help="Makes the draws repeatable.")
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
def main(
    prompt: str, model: str, tokens: int, temperature: float, seed: int | None, device: str
) -> None:
    try:
        ol.set_device(device)
        if seed is not None:
            ol.seed(seed)
        gpt2 = GPT2(find_model(model))
        decoder, unprinted = DecodeStream(), prompt
        for token in gpt2.generate(gpt2.tokenizer.encode(prompt).ids, tokens, temperature):
            click.echo(unprinted + (decoder.step(gpt2.tokenizer, token) or ""), nl=False)
            unprinted = ""
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    click.echo(unprinted)


if __name__ == "__main__":
    main()
