"""A Llama-style language model in plain layers, read from a Hugging Face folder.

chat.py talks with it.
"""

import math
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, cast

import oarlock as ol
from hub import Settings, model_folder
from llama_folder import Config, Weights
from oarlock import Tensor, nn
from oarlock.nn import functional as F
from oarlock.static import InputSpec

DEFAULT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
_TOKENS_AT_ONCE = 512  # A longer prompt is read in parts, which bounds the memory.


def find_model(name: str) -> Path:
    optional = ["model*.safetensors*", "generation_config.json", "tokenizer*.json", "*.jinja"]
    return model_folder(name, ["config.json"], optional)


def _linear(weights: Weights, name: str, rows: int, columns: int) -> nn.Linear:
    layer = nn.Linear(0, 0, bias_attr=False)  # Empty, so that no weights are drawn.
    layer.add_parameter("weight", weights.take(f"{name}.weight", columns, rows).T)
    if f"{name}.bias" in weights:
        layer.add_parameter("bias", weights.take(f"{name}.bias", columns))
    return layer


def _norm(weights: Weights, name: str, config: Config) -> nn.RMSNorm:
    values = nn.initializer.Assign(weights.take(f"{name}.weight", config.features))
    return nn.RMSNorm(config.features, config.epsilon, values)


def _rotated(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = x.shape[-1] // 2
    return x * cos + ol.concat([-x[..., half:], x[..., :half]], -1) * sin


class Step:
    """What all blocks need to know of the tokens that are being read."""

    def __init__(self, config: Config, frequencies: Tensor, start: Any, count: int, room: int):
        positions = (start + ol.arange(count))[:, None]
        # A slice is the faster, but on a device its ends would have to be waited for.
        self.rows = slice(start, start + count) if ol.get_device() == "cpu" else positions[:, 0]
        angles = positions[..., None].astype(ol.float32) * frequencies
        self.cos, self.sin = angles.cos() * config.amplitude, angles.sin() * config.amplitude
        self.is_shown = ol.arange(room) <= positions
        if config.window is not None:
            self.is_shown = self.is_shown & (ol.arange(room) > positions - config.window)


class Block(nn.Layer):
    def __init__(self, config: Config, weights: Weights, name: str) -> None:
        super().__init__()
        self.heads = [-1, config.heads, config.width]
        self.shared_heads = [-1, config.shared_heads, config.width]
        features, hidden = config.features, config.hidden
        queries, keys = config.heads * config.width, config.shared_heads * config.width
        self.attention_norm = _norm(weights, f"{name}.input_layernorm", config)
        self.query = _linear(weights, f"{name}.self_attn.q_proj", features, queries)
        self.key = _linear(weights, f"{name}.self_attn.k_proj", features, keys)
        self.value = _linear(weights, f"{name}.self_attn.v_proj", features, keys)
        self.output = _linear(weights, f"{name}.self_attn.o_proj", queries, features)
        self.gate_norm = _norm(weights, f"{name}.post_attention_layernorm", config)
        self.gate = _linear(weights, f"{name}.mlp.gate_proj", features, hidden)
        self.up = _linear(weights, f"{name}.mlp.up_proj", features, hidden)
        self.down = _linear(weights, f"{name}.mlp.down_proj", hidden, features)

    def forward(self, x: Tensor, step: Step, keys: Tensor, values: Tensor) -> Tensor:
        x = x + self.output(self._attend(self.attention_norm(x), step, keys, values))
        normal = self.gate_norm(x)
        return cast(Tensor, x + self.down(F.silu(self.gate(normal)) * self.up(normal)))

    def _attend(self, x: Tensor, step: Step, keys: Tensor, values: Tensor) -> Tensor:
        """`keys` and `values` are this block's cache, as (tokens, shared heads, width)."""
        query, key, value = self.query(x), self.key(x), self.value(x)
        query = _rotated(query.reshape(self.heads), step.cos, step.sin)
        key = _rotated(key.reshape(self.shared_heads), step.cos, step.sin)
        keys[step.rows] = key
        values[step.rows] = value.reshape(self.shared_heads)
        _, heads, width = query.shape
        keys, values = (
            item.astype(x.dtype).repeat_interleave(heads // item.shape[1], 1).transpose([1, 0, 2])
            for item in (keys, values)
        )
        scores = query.transpose([1, 0, 2]) @ keys.mT / math.sqrt(width)
        attended = F.softmax(ol.where(step.is_shown, scores, -math.inf)) @ values
        return attended.transpose([1, 0, 2]).reshape([-1, heads * width])


class Llama(nn.Layer):
    """It computes in float32. Its weights have `dtype`, or `bits` bits each."""

    def __init__(self, folder: Path, dtype: str | None = None, bits: int | None = None) -> None:
        super().__init__()
        self.config = config = Config(Settings(folder / "config.json"))
        weights = Weights(folder, dtype)
        table = weights.take("model.embed_tokens.weight", config.vocabulary, config.features)
        self.embedding = nn.Embedding(1, 1)
        self.embedding.add_parameter("weight", table)
        self.blocks = nn.LayerList(
            [Block(config, weights, f"model.layers.{index}") for index in range(config.layers)]
        )
        self.norm = _norm(weights, "model.norm", config)
        if config.is_tied:
            weights["lm_head.weight"] = table
        self.head = _linear(weights, "lm_head", config.features, config.vocabulary)
        weights.require_all_taken()
        self.register_buffer("frequencies", ol.asarray(2 * config.frequencies), persistable=False)
        self.cache_dtype = ol.float32 if table.dtype is ol.float32 and not bits else ol.float16
        if bits:
            # The output layer loses the most by rounding, so it always has 8 bits.
            nn.quant.quantize(nn.LayerList([self.embedding, self.head]), bits=8, group_size=32)
            nn.quant.quantize(self, bits=bits, group_size=32)
        cache: list[int | str] = [config.layers, 2, config.shared_heads, "room", config.width]
        specs = [InputSpec(["count"], "int64"), None, InputSpec(cache, self.cache_dtype)]
        self.next_scores = ol.jit.to_static(self._next_scores, input_spec=specs)

    def new_cache(self, room: int) -> Tensor:
        """Return room for the keys and values of that many tokens."""
        config = self.config
        return ol.zeros(
            [config.layers, 2, config.shared_heads, room, config.width], self.cache_dtype
        )

    def forward(self, ids: Tensor, start: Tensor, cache: Tensor) -> Tensor:
        """Return what `head` takes for each of `ids`, which follow `start` tokens in the cache."""
        step = Step(self.config, self.frequencies, start, ids.shape[0], cache.shape[3])
        x, cache = self.embedding(ids).astype(ol.float32), cache.transpose([0, 1, 3, 2, 4])
        for index, block in enumerate(self.blocks):
            x = block(x, step, cache[index, 0], cache[index, 1])
        return cast(Tensor, self.norm(x))

    def _next_scores(self, ids: Tensor, start: Tensor, cache: Tensor) -> Tensor:
        return cast(Tensor, self.head(self(ids, start, cache)[-1]))


class Text:
    """Continues texts. What one has in common with the last is not read again."""

    def __init__(self, model: Llama) -> None:
        self._model, self._cache = model, model.new_cache(0)
        self._ids: list[int] = []  # Those whose keys and values the cache has.

    def generate(self, prompt: Sequence[int], count: int, temperature: float = 0) -> Iterator[int]:
        """Yield `count` more tokens: the likeliest each time, at a temperature of 0."""
        longest = self._model.config.longest
        if not prompt or len(prompt) + count > longest:
            raise ValueError(
                f"the model takes 1 to {longest} tokens, "
                f"got {len(prompt)} in the prompt and {count} more"
            )
        pairs = enumerate(zip(self._ids, prompt[:-1], strict=False))
        common = next((i for i, (a, b) in pairs if a != b), min(len(self._ids), len(prompt) - 1))
        del self._ids[common:]
        self._make_room(len(prompt) + count)
        ids = list(prompt[common:])
        for _ in range(count):
            scores = self._read(ids)
            if temperature > 0:  # With this noise, each token wins as often as it is likely.
                scores = scores - temperature * ol.log(-ol.log(ol.rand(scores.shape)))
            ids = [int(scores.argmax())]
            yield ids[0]

    def _make_room(self, length: int) -> None:
        if length > (room := self._cache.shape[3]):
            larger = self._model.new_cache(min(max(length, 2 * room), self._model.config.longest))
            larger[..., :room, :] = self._cache
            self._cache = larger

    def _read(self, ids: list[int]) -> Tensor:
        with ol.no_grad():
            for first in range(0, len(ids), _TOKENS_AT_ONCE):
                part, start = ids[first : first + _TOKENS_AT_ONCE], ol.asarray(len(self._ids))
                scores: Tensor = self._model.next_scores(ol.asarray(part), start, self._cache)
                self._ids += part
        return scores
