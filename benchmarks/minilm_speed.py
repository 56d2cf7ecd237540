"""Time the MiniLM example: eagerly beside PyTorch, and through to_static beside ONNX Runtime.

Each has its own process. Needs the `examples` extra, torch, transformers and onnxruntime.
Tokenizing is left out for all.
"""

from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from harness import EXAMPLES, Contenders, best_time, check_close, report, select

ONNX_MODEL = "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"
PEERS = {"eager": "PyTorch", "to_static": "ONNX Runtime"}
CONTENDERS = [*PEERS, *PEERS.values()]
ROUNDS = 5
SECONDS_PER_TURN = 0.3
LINES = (EXAMPLES / "sentences.txt").read_text(encoding="utf-8").splitlines()
INPUTS = {
    "one short sentence": ["How do I keep bread fresh?"],
    "one long sentence": [" ".join(LINES[:3])],
    "a batch": LINES,
    "long passages": [" ".join(LINES[start : start + 11]) for start in range(4)],
    "a large batch": LINES * 4,
}

Embed = Callable[[Any, Any], Any]  # From NumPy's ids and mask to the embeddings.


def load_oarlock(folder: Path, is_static: bool) -> Embed:
    import oarlock as ol
    from minilm import SentenceEncoder

    ol.set_backend("cpu_cpp", fallback="error")
    embed = SentenceEncoder(folder).embed
    embed = ol.jit.to_static(embed) if is_static else embed
    return lambda ids, mask: embed(ol.asarray(ids), ol.asarray(mask))


def load_torch(folder: Path) -> Embed:
    import torch
    from transformers import AutoModel

    model = AutoModel.from_pretrained(folder).eval()

    @torch.inference_mode()
    def embed(ids: Any, mask: Any) -> Any:
        ids, mask = torch.from_numpy(ids), torch.from_numpy(mask)
        states = model(input_ids=ids, attention_mask=mask).last_hidden_state
        return torch.nn.functional.normalize((states * mask[:, :, None]).sum(1))

    return embed


def load_onnx(file: Path) -> Embed:
    import onnxruntime

    session = onnxruntime.InferenceSession(file, providers=["CPUExecutionProvider"])

    def embed(ids: Any, mask: Any) -> Any:
        feed = {"input_ids": ids, "attention_mask": mask.astype(np.int64)}
        (states,) = session.run(None, feed | {"token_type_ids": np.zeros_like(ids)})
        totals = (mask[:, None] @ states)[:, 0]
        return totals / np.linalg.norm(totals, axis=1, keepdims=True)

    return embed


@cache
def load(contender: str, folder: Path, onnx_file: Path) -> Embed:
    if contender in PEERS:
        return load_oarlock(folder, is_static=contender == "to_static")
    return load_torch(folder) if contender == "PyTorch" else load_onnx(onnx_file)


def take_turn(contender: str, paths: tuple[Path, Path], ids: Any, mask: Any) -> tuple[float, Any]:
    """Return the best time of several, and the embeddings."""
    embed = load(contender, *paths)
    embeddings = np.asarray(embed(ids, mask))
    return best_time(lambda: embed(ids, mask), SECONDS_PER_TURN), embeddings


def main() -> None:
    cases = select(INPUTS, __doc__)
    from huggingface_hub import hf_hub_download

    from minilm import DEFAULT_MODEL, SentenceEncoder, find_model

    paths = find_model(DEFAULT_MODEL), Path(hf_hub_download(*ONNX_MODEL))
    tokenize = SentenceEncoder(paths[0]).tokenize
    with Contenders(CONTENDERS) as contenders:
        for case in cases:
            ids, mask = (item.numpy() for item in tokenize(INPUTS[case]))
            best, embeddings = contenders.race(ROUNDS, take_turn, paths, ids, mask)
            for ours, peer in PEERS.items():
                check_close(f"{case}, {ours}", embeddings[ours], embeddings[peer], 1e-5)
                report(
                    f"{case}, {len(ids)} x {len(ids[0])}, {ours}", best[ours], {peer: best[peer]}
                )
        peaks = contenders.peaks()
    for ours, peer in PEERS.items():
        peers = {name: peaks[name] for name in ("PyTorch", peer)}
        report(f"peak memory, {ours}", peaks[ours], peers, "MB")


if __name__ == "__main__":
    main()
