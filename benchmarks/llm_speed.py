"""Time SmolLM2 of examples/llama.py beside llama.cpp, with the same kind of weights.

Both decode greedily after a prompt, each in its own process. llama.cpp's figure is its better one,
with flash attention or without. It needs gguf, and llama-cpp-python built with
CMAKE_ARGS=-DGGML_NATIVE=ON. Without those, oarlock is timed alone.
"""

import sys
import time
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from itertools import pairwise
from pathlib import Path
from pydoc_data.topics import topics
from statistics import median
from typing import Any

import numpy as np
from harness import EXAMPLES, Contenders, report, select
from llama_cpp_peer import LlamaCpp, converted

import oarlock as ol
from hub import read_tokenizer
from llama import DEFAULT_MODEL, Llama, Text, find_model
from oarlock.nn import functional as F

ROUNDS = 3
PROMPT_TOKENS, NEW_TOKENS, SCORED_TOKENS = 131, 24, 400
# Our settings, llama.cpp's name for them, and a divergence beyond which a result is wrong.
CASES: dict[str, tuple[dict[str, Any], str, float]] = {
    "float32": ({"dtype": "float32"}, "F32", 1e-3),
    "bfloat16": ({"dtype": "bfloat16"}, "BF16", 1e-2),
    "8 bits": ({"bits": 8}, "Q8_0", 0.05),
    "4 bits": ({"bits": 4}, "Q4_0", 1),
}
PEERS = ["llama.cpp", "llama.cpp with flash attention"]


class Ours:
    def __init__(self, folder: Path, case: str) -> None:
        ol.set_backend("cpu_cpp", fallback="error")
        self._model = Llama(folder, **CASES[case][0])
        tensors = {item.data_ptr(): item for item in self._model.state_dict().values()}
        self.bytes = sum(item.size * item.dtype.itemsize for item in tensors.values())

    def generate(self, ids: list[int], count: int) -> Iterator[int]:
        return Text(self._model).generate(ids, count)

    def all_scores(self, ids: list[int]) -> Any:
        model = self._model
        with ol.no_grad():
            return model.head(
                model(ol.asarray(ids), ol.asarray(0), model.new_cache(len(ids)))
            ).numpy()


def gguf_of(folder: Path, case: str) -> Path:
    return converted(folder, DEFAULT_MODEL.rpartition("/")[2], CASES[case][1])


@cache
def load(name: str, folder: Path, case: str) -> Ours | LlamaCpp:
    if name == "oarlock":
        return Ours(folder, case)
    return LlamaCpp(gguf_of(folder, case), uses_flash_attention="flash" in name)


def take_turn(name: str, folder: Path, case: str, prompt: list[int]) -> tuple[float, float]:
    """Return the time to the first token, and the median time of the others."""
    model = load(name, folder, case)
    next(model.generate(prompt[:8], 1))  # Wakes the threads, and makes the plan.
    moments = [time.perf_counter()]
    moments += (time.perf_counter() for _ in model.generate(prompt, NEW_TOKENS))
    first, *others = (end - start for start, end in pairwise(moments))
    return first, median(others)


def quality(name: str, folder: Path, case: str, ids: list[int], exact: Any) -> tuple[float, int]:
    """Return the mean KL divergence of the next token from float32's, and the weights' bytes."""
    model = load(name, folder, case)
    p, q = (F.log_softmax(ol.asarray(scores)) for scores in (exact, model.all_scores(ids)))
    return float((p.exp() * (p - q)).sum(-1).mean()), model.bytes


def main() -> None:
    cases, folder = select(CASES, __doc__), find_model(DEFAULT_MODEL)
    text = (EXAMPLES / "sentences.txt").read_text("utf-8") + " ".join(topics["objects"].split())
    ids = read_tokenizer(folder).encode(text).ids[:SCORED_TOKENS]
    exact = np.array(Ours(folder, "float32").all_scores(ids))
    peers = PEERS if find_spec("llama_cpp") and find_spec("gguf") else []
    if not peers:
        print("llama.cpp: not timed, since llama-cpp-python or gguf is not installed")
    for case in cases:
        if peers:
            gguf_of(folder, case)
        with Contenders(["oarlock", *peers]) as contenders:
            turns = contenders.take_turns(ROUNDS, take_turn, folder, case, ids[:PROMPT_TOKENS])
            found = {
                name: contenders.pools[name]
                .submit(quality, name, folder, case, ids, exact)
                .result()
                for name in ["oarlock", *peers[:1]]
            }
        if not all(divergence < CASES[case][2] for divergence, _ in found.values()):
            sys.exit(f"{case}: the divergences from float32 and the sizes are {found}")
        for index, work in enumerate([f"a prompt of {PROMPT_TOKENS}", "each token after it"]):
            ours, *theirs = (min(turn[index] for turn in side) for side in turns.values())
            report(f"{case}, {work}", ours, {PEERS[0]: min(theirs)} if theirs else {})
        sizes = {name: size / 1e6 for name, (_, size) in found.items()}
        report(f"{case}, the weights", sizes.pop("oarlock"), sizes, "MB")
        divergences = (f"{name} {divergence:.4f}" for name, (divergence, _) in found.items())
        print(f"KL divergence in {case}:", ", ".join(divergences), flush=True)


if __name__ == "__main__":
    main()
