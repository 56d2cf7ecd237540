"""Time the GPT-2 example beside transformers on eager PyTorch, each in its own process.

Both decode greedily at batch 1, from a cache of keys and values. PyTorch gets a bare loop, which is
quicker than its `generate`. Needs the `examples` extra, torch and transformers.
"""

import sys
import time
from collections.abc import Callable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from statistics import median

from harness import EXAMPLES, Contenders, report, select

ROUNDS = 3
NEW_TOKENS = 24
PROMPT_LENGTHS = {"a prompt of 8": 8, "a prompt of 400": 400}

Generate = Callable[[list[int], int], Iterator[int]]


@cache
def load(contender: str, folder: Path) -> Generate:
    if contender == "oarlock":
        import oarlock as ol
        from gpt2 import GPT2

        ol.set_backend("cpu_cpp", fallback="error")
        return GPT2(folder).generate
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(folder).eval()

    @torch.inference_mode()
    def generate(ids: list[int], count: int) -> Iterator[int]:
        past = None
        for _ in range(count):
            output = model(torch.tensor([ids]), cache=past, logits_to_keep=1)
            ids, past = [int(output.logits[0, -1].argmax())], output.cache
            yield ids[0]

    return generate


def take_turn(contender: str, folder: Path, prompt: list[int]) -> tuple[float, float, list[int]]:
    """Return the time to the first token, the median time of the others, and the tokens."""
    generate = load(contender, folder)
    moments, tokens = [time.perf_counter()], []
    for token in generate(prompt, NEW_TOKENS):
        moments.append(time.perf_counter())
        tokens.append(token)
    first, *others = (end - start for start, end in pairwise(moments))
    return first, median(others), tokens


def main() -> None:
    prompts = select(PROMPT_LENGTHS, __doc__)
    from tokenizers import Tokenizer

    from gpt2 import DEFAULT_MODEL, find_model

    folder = find_model(DEFAULT_MODEL)
    text = (EXAMPLES / "sentences.txt").read_text(encoding="utf-8") * 3
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).encode(text).ids
    with Contenders(["oarlock", "PyTorch"]) as contenders:
        for prompt in prompts:
            length = PROMPT_LENGTHS[prompt]
            ours, theirs = contenders.take_turns(ROUNDS, take_turn, folder, ids[:length]).values()
            if any(turn[2] != theirs[0][2] for turn in ours):
                sys.exit(f"after {length} tokens, the texts differ")
            for index, case in enumerate((prompt, f"each token after {length}")):
                mine, peer = (min(turn[index] for turn in side) for side in (ours, theirs))
                report(case, mine, {"PyTorch": peer})
        mine, peer = contenders.peaks().values()
    report("peak memory", mine, {"PyTorch": peer}, "MB")


if __name__ == "__main__":
    main()
