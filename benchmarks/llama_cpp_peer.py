"""A Llama-style folder as llama.cpp runs it, through the C API that llama-cpp-python exposes."""

import ctypes
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from harness import CACHE

import oarlock as ol
from hub import Settings
from llama_folder import Config

_ROOM = 1024
_silence = ctypes.CFUNCTYPE(None, ctypes.c_int, ctypes.c_char_p, ctypes.c_void_p)(lambda *_: None)


def converted(folder: Path, name: str, kind: str) -> Path:
    """Return a GGUF file whose matrices are of this kind. With Q4_0, the output layer has Q8_0."""
    path = CACHE / f"{name}.{kind}.gguf"
    if not path.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        _convert(folder, kind, unfinished := path.with_suffix(".part"))
        unfinished.rename(path)
    return path


def _convert(folder: Path, kind: str, path: Path) -> None:
    import gguf

    settings = Settings(folder / "config.json")
    config, writer = Config(settings), gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocabulary)
    writer.add_context_length(config.longest)
    writer.add_block_count(config.layers)
    writer.add_embedding_length(config.features)
    writer.add_feed_forward_length(config.hidden)
    writer.add_head_count(config.heads)
    writer.add_head_count_kv(config.shared_heads)
    writer.add_layer_norm_rms_eps(config.epsilon)
    writer.add_rope_dimension_count(config.width)
    writer.add_rope_freq_base(settings["rope_theta"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.layers)
    for name, tensor in ol.load(folder / "model.safetensors").items():
        values = tensor.astype("float32").numpy()
        if "q_proj" in name or "k_proj" in name:  # llama.cpp rotates neighbours, not halves.
            halves = values.reshape(-1, 2, config.width // 2, config.features)
            values = halves.swapaxes(1, 2).reshape(values.shape)
        own = "F32" if values.ndim == 1 else kind if "layers" in name else kind.replace("Q4", "Q8")
        stored = gguf.GGMLQuantizationType[own]
        known_as = names.get_name(name, try_suffixes=[".weight"])
        writer.add_tensor(known_as, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


class LlamaCpp:
    def __init__(self, path: Path, uses_flash_attention: bool) -> None:
        import llama_cpp as api

        api.llama_log_set(_silence, None)
        api.llama_backend_init()
        model = api.llama_model_load_from_file(bytes(path), api.llama_model_default_params())
        settings = api.llama_context_default_params()
        settings.n_threads = settings.n_threads_batch = ol.get_num_threads()
        settings.n_ctx, settings.flash_attn_type = _ROOM, int(uses_flash_attention)
        self._api, self._context = api, api.llama_init_from_model(model, settings)
        self._vocabulary = api.llama_vocab_n_tokens(api.llama_model_get_vocab(model))
        self.bytes = api.llama_model_size(model)

    def generate(self, ids: list[int], count: int) -> Iterator[int]:
        self._forget()
        for _ in range(count):
            self._read(ids, scores_all=False)
            ids = [int(self._scores(-1).argmax())]
            yield ids[0]

    def all_scores(self, ids: list[int]) -> Any:
        self._forget()
        self._read(ids, scores_all=True)
        return np.stack([self._scores(index) for index in range(len(ids))])

    def _forget(self) -> None:
        self._api.llama_memory_clear(self._api.llama_get_memory(self._context), False)

    def _read(self, ids: list[int], scores_all: bool) -> None:
        tokens, flags = (ctypes.c_int32 * len(ids))(*ids), (ctypes.c_int8 * len(ids))()
        flags[:] = [scores_all] * (len(ids) - 1) + [True]
        batch = self._api.llama_batch_get_one(tokens, len(ids))
        batch.logits = flags
        if status := self._api.llama_decode(self._context, batch):
            raise RuntimeError(f"llama_decode gave {status}")

    def _scores(self, index: int) -> Any:
        found = self._api.llama_get_logits_ith(self._context, index)
        return np.ctypeslib.as_array(found, (self._vocabulary,))
