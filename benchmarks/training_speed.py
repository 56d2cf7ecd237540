"""Time a whole training step beside PyTorch eager, each in its own process.

Needs torch.
"""

from collections.abc import Callable
from functools import cache, partial

import numpy as np
from harness import Contenders, best_time, report, select

import oarlock as ol
from tests.support.training_twins import (
    conv_net,
    mlp,
    our_model,
    our_step,
    their_model,
    their_step,
    transformer,
)

ROUNDS = 3
SECONDS = 0.25  # For each library in each round.
RATE = 1e-4
CASES = {
    "MLP 64-128, batch 32, Adam": mlp(32, 64, 128),
    "MLP 64-128-128, batch 64, SGD": mlp(64, 64, 128, 128),
    "MLP 784-256-128, batch 128, Adam": mlp(128, 784, 256, 128),
    "conv 8x8 1-16-32, batch 64, Adam": conv_net(64, 8, 1, 16, 32),
    "conv 28x28 1-16-32, no batch norm, batch 64, SGD": conv_net(
        64, 28, 1, 16, 32, normalises=False
    ),
    "conv 32x32 3-32-64-128, batch 32, Adam": conv_net(32, 32, 3, 32, 64, 128),
    "transformer width 64, 8x32 tokens, Adam": transformer(8, 32, 64, 4),
    "transformer width 128, 16x64 tokens, Adam": transformer(16, 64, 128, 4),
    "transformer width 384, 4x256 tokens, Adam": transformer(4, 256, 384, 6),
    "transformer width 128, 2x1024 tokens, Adam": transformer(2, 1024, 128, 4),
}
LIBRARIES = ("oarlock", "PyTorch", "PyTorch, fused optimizer")


@cache
def stepper(library: str, case: str) -> Callable[[], float]:
    twins, optimizer = CASES[case], case.rpartition(" ")[2]
    batch = twins.batch(np.random.default_rng(0))
    if library == "oarlock":
        ol.set_backend("cpu_cpp", fallback="error")
        model = our_model(twins)
        rule = getattr(ol.optimizer, optimizer)(RATE, parameters=model.parameters())
        return partial(our_step, model, rule, *map(ol.to_tensor, batch))
    import torch

    model = their_model(twins)
    rule = getattr(torch.optim, optimizer)(
        model.parameters(), RATE, fused="fused" in library or None
    )
    return partial(their_step, model, rule, *map(torch.tensor, batch))


def first_losses(library: str, case: str) -> list[float]:
    return [stepper(library, case)() for _ in range(3)]


def time_steps(library: str, case: str) -> float:
    return best_time(stepper(library, case), SECONDS, calls=3)


def main() -> None:
    with Contenders(LIBRARIES) as contenders:
        for case in select(CASES, __doc__):
            losses, *others = contenders.take_turns(1, first_losses, case).values()
            np.testing.assert_allclose(others, [losses] * 2, 1e-3, err_msg=case)
            own, *peers = map(min, contenders.take_turns(ROUNDS, time_steps, case).values())
            report(case, own, dict(zip(LIBRARIES[1:], peers, strict=True)))


if __name__ == "__main__":
    main()
