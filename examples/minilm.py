"""A BERT sentence encoder, such as all-MiniLM-L6-v2, written in oarlock's public API."""

import math
from collections.abc import Sequence
from pathlib import Path

import oarlock as ol
from hub import Settings, model_folder, read_tokenizer
from oarlock import Tensor
from oarlock.nn import functional as F

DEFAULT_MODEL = "sentence-transformers/all-MiniLM-L6-v2"
_FILES = ["config.json", "model.safetensors", "tokenizer.json"]
_SETTINGS = "sentence_bert_config.json"  # Optional: it gives the longest input.


def find_model(name: str) -> Path:
    return model_folder(name, _FILES, optional=[_SETTINGS])


class SentenceEncoder:
    def __init__(self, folder: Path) -> None:
        self._config = Settings(folder / "config.json")
        kind = self._config.get("model_type"), self._config.get("hidden_act")
        if kind != ("bert", "gelu"):
            raise ValueError(f"the model in {folder} must be BERT with gelu, got {kind}")
        self._config.require(int, "num_hidden_layers", "num_attention_heads")
        self._config.require(int, "max_position_embeddings", "pad_token_id")
        self._config.require(float, "layer_norm_eps")
        stored = ol.load(folder / "model.safetensors")
        self._weights = {}
        while stored:
            name, tensor = stored.popitem()
            # The file has a linear layer's weight as (out, in).
            is_linear = tensor.ndim == 2 and "embeddings." not in name
            weight = ol.to_tensor(tensor.T if is_linear else tensor, ol.float32)
            self._weights[name.removeprefix("bert.")] = weight

        longest = self._config["max_position_embeddings"]
        if (folder / _SETTINGS).is_file():
            settings = Settings(folder / _SETTINGS)
            settings.require(int, "max_seq_length")
            longest = min(longest, settings["max_seq_length"])
        self._tokenizer = read_tokenizer(folder)
        self._tokenizer.enable_truncation(longest)
        self._tokenizer.enable_padding(pad_id=self._config["pad_token_id"])

    def tokenize(self, sentences: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return token ids padded to one length, and a mask that is 1 where they are real."""
        encodings = self._tokenizer.encode_batch(list(sentences))
        ids = ol.to_tensor([item.ids for item in encodings])
        return ids, ol.to_tensor([item.attention_mask for item in encodings], ol.float32)

    def embed(self, ids: Tensor, mask: Tensor) -> Tensor:
        """Return one unit vector for each sentence: the mean of its tokens' final states."""
        x = F.embedding(ids, self._weights["embeddings.word_embeddings.weight"])
        x += self._weights["embeddings.token_type_embeddings.weight"][0]
        x += self._weights["embeddings.position_embeddings.weight"][: ids.shape[1]]
        x = self._norm("embeddings", x)
        padding = ol.where(mask > 0, 0.0, -math.inf)[:, None, None, :]
        for index in range(self._config["num_hidden_layers"]):
            layer = f"encoder.layer.{index}"
            attended = self._attention(f"{layer}.attention.self", x, padding)
            x = self._add_and_norm(f"{layer}.attention.output", attended, x)
            hidden = F.gelu(self._linear(f"{layer}.intermediate.dense", x))
            x = self._add_and_norm(f"{layer}.output", hidden, x)
        total = (x * mask[:, :, None]).sum(axis=1)
        return total * ol.rsqrt(ol.square(total).sum(axis=1, keepdims=True))

    def encode(self, sentences: Sequence[str], batch_size: int = 32) -> Tensor:
        """Return an embedding for each sentence. Similar lengths share a batch, to save padding."""
        order = ol.argsort(ol.to_tensor([len(sentence) for sentence in sentences]))
        ordered = [sentences[index] for index in order.tolist()]
        batches = [
            self.embed(*self.tokenize(ordered[start : start + batch_size]))
            for start in range(0, len(ordered), batch_size)
        ]
        return ol.take(ol.concat(batches), ol.argsort(order), axis=0)

    def _attention(self, name: str, x: Tensor, padding: Tensor) -> Tensor:
        batch, length, _ = x.shape
        heads = self._config["num_attention_heads"]
        query, key, value = (
            self._linear(f"{name}.{part}", x)
            .reshape([batch, length, heads, -1])
            .transpose([0, 2, 1, 3])
            for part in ("query", "key", "value")
        )
        scores = query @ key.mT / math.sqrt(query.shape[-1]) + padding
        return ol.transpose(F.softmax(scores, axis=-1) @ value, [0, 2, 1, 3]).reshape(x.shape)

    def _add_and_norm(self, name: str, x: Tensor, residual: Tensor) -> Tensor:
        return self._norm(name, self._linear(f"{name}.dense", x) + residual)

    def _linear(self, name: str, x: Tensor) -> Tensor:
        return F.linear(x, self._weights[f"{name}.weight"], self._weights[f"{name}.bias"])

    def _norm(self, name: str, x: Tensor) -> Tensor:
        weight, bias = (self._weights[f"{name}.LayerNorm.{part}"] for part in ("weight", "bias"))
        return F.layer_norm(x, x.shape[-1], weight, bias, self._config["layer_norm_eps"])
