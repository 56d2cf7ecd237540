"""Train a small transformer to reverse sequences, with no op leaving the device.

pip install tests/vault_device
python tests/vault_device/train_on_vault.py
"""

import oarlock as ol
from oarlock import Tensor
from oarlock.nn import functional as F

SYMBOLS, LENGTH, WIDTH = 6, 4, 16
SHAPES = {
    "symbols": (SYMBOLS, WIDTH),
    "positions": (LENGTH, WIDTH),
    "attention": (WIDTH, 3 * WIDTH),
    "hidden": (WIDTH, WIDTH),
    "output": (2 * WIDTH, SYMBOLS),
}


def logits_of(ids: Tensor, weights: dict[str, Tensor]) -> Tensor:
    x = F.embedding(ids, weights["symbols"]) + weights["positions"]
    projected = F.linear(F.layer_norm(x, WIDTH), weights["attention"])
    query, key, value = (projected[..., i * WIDTH : (i + 1) * WIDTH] for i in range(3))
    x = x + F.softmax(query @ key.mT / WIDTH**0.5) @ value
    return ol.concat([x, F.gelu(x @ weights["hidden"])], -1) @ weights["output"]


def train(steps: int) -> list[float]:
    """Return the loss at each step, on the current place."""
    ol.seed(0)
    weights = {name: ol.randn(shape) * 0.3 for name, shape in SHAPES.items()}
    for weight in weights.values():
        weight.stop_gradient = False
    losses = []
    for _ in range(steps):
        ids = (ol.rand([32, LENGTH]) * SYMBOLS).astype("int64")
        is_target = ids[:, ::-1, None] == ol.arange(SYMBOLS)
        loss = -(F.log_softmax(logits_of(ids, weights)) * is_target).sum(-1).mean()
        loss.backward()
        with ol.no_grad():
            for weight in weights.values():
                assert weight.grad is not None
                weight -= 0.3 * weight.grad
                weight.clear_grad()
        losses.append(loss.item())
    return losses


def main() -> None:
    ol.set_device("vault")
    with ol.use_backend("vault", fallback="error"):
        losses = train(100)
    print(f"on {ol.get_device()}, the loss went from {losses[0]:.2f} to {losses[-1]:.2f}")


if __name__ == "__main__":
    main()
