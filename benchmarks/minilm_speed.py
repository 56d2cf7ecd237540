"""Time the MiniLM example beside transformers on PyTorch, each in its own process.

Needs the `examples` extra, torch and transformers. Tokenizing is left out for both.
"""

import multiprocessing
import sys
import time
import timeit
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np

import oarlock as ol

EXAMPLES = Path(__file__).parent.parent / "examples"
sys.path.insert(0, str(EXAMPLES))

from minilm import DEFAULT_MODEL, SentenceEncoder, find_model  # noqa: E402

ROUNDS = 5
LINES = (EXAMPLES / "sentences.txt").read_text(encoding="utf-8").splitlines()
INPUTS = {
    "one short sentence": ["How do I keep bread fresh?"],
    "a batch": LINES,
    "long passages": [" ".join(LINES[start : start + 11]) for start in range(4)],
}


@cache
def load(library: str, folder: Path) -> Any:
    if library == "oarlock":
        ol.set_backend("cpu_cpp", fallback="error")
        return SentenceEncoder(folder)
    from transformers import AutoModel

    return AutoModel.from_pretrained(folder).eval()


def embedder(library: str, folder: Path, ids: Any, mask: Any) -> Callable[[], Any]:
    model = load(library, folder)
    if library == "oarlock":
        ids, mask = ol.asarray(ids), ol.asarray(mask)
        return lambda: model.embed(ids, mask)
    import torch

    ids, mask = torch.tensor(ids), torch.tensor(mask)

    def embed() -> Any:
        with torch.inference_mode():
            states = model(input_ids=ids, attention_mask=mask).last_hidden_state
            return torch.nn.functional.normalize((states * mask[:, :, None]).sum(1))

    return embed


def run(library: str, folder: Path, ids: Any, mask: Any) -> tuple[float, Any]:
    """Return the best time of several, and the embeddings."""
    embed = embedder(library, folder, ids, mask)
    embeddings = np.asarray(embed())
    seconds = min(timeit.repeat(embed, number=1, repeat=10))
    time.sleep(0.3)  # Lets this library's threads stop spinning.
    return seconds, embeddings


def main() -> None:
    folder = find_model(DEFAULT_MODEL)
    tokenize = SentenceEncoder(folder).tokenize
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(1, context) as ours, ProcessPoolExecutor(1, context) as theirs:
        for name, sentences in INPUTS.items():
            ids, mask = (item.numpy() for item in tokenize(sentences))
            best = {"oarlock": np.inf, "torch": np.inf}
            embeddings = {}
            for _ in range(ROUNDS):
                for library, pool in zip(best, (ours, theirs), strict=True):
                    seconds, embeddings[library] = pool.submit(
                        run, library, folder, ids, mask
                    ).result()
                    best[library] = min(best[library], seconds)
            error = np.abs(embeddings["oarlock"] - embeddings["torch"]).max()
            if not error <= 1e-4:
                sys.exit(f"{name}: the embeddings differ by {error}")
            print(
                f"{name} {ids.shape}: oarlock {best['oarlock'] * 1e3:.1f} ms, "
                f"PyTorch {best['torch'] * 1e3:.1f} ms, {best['torch'] / best['oarlock']:.2f}x, "
                f"largest difference {error:.1e}"
            )


if __name__ == "__main__":
    main()
