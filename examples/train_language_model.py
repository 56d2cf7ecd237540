"""Train a small transformer to predict the next character of a text file, and let it write.

python examples/train_language_model.py docs/backends.md --prompt "A kernel"
"""

from pathlib import Path
from typing import Any
from unicodedata import normalize

import click
import numpy as np

import oarlock as ol
from oarlock import Tensor, nn
from oarlock.nn import functional as F
from oarlock.optimizer.lr import CosineAnnealingDecay, LinearWarmup
from progress import plot_losses, plot_option, run_steps
from text_files import read_text, shown

CONTEXT, WIDTH, HEADS, BLOCKS = 64, 96, 4, 2
BATCH, RATE, DROPOUT = 16, 0.003, 0.1
HELD_OUT = 10  # One part in this many, at the end of the text.
TEMPERATURE = 0.7


class Block(nn.Layer):
    def __init__(self) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.attention = nn.MultiHeadAttention(WIDTH, HEADS)
        self.mlp = nn.Sequential(
            nn.LayerNorm(WIDTH), nn.Linear(WIDTH, 4 * WIDTH), nn.GELU(), nn.Linear(4 * WIDTH, WIDTH)
        )
        self.dropout = nn.Dropout(DROPOUT)

    def forward(self, x: Tensor) -> Any:
        x = x + self.dropout(self.attention(self.norm(x), is_causal=True))
        return x + self.dropout(self.mlp(x))


class LanguageModel(nn.Layer):
    def __init__(self, characters: int) -> None:
        super().__init__()
        self.characters = nn.Embedding(characters, WIDTH)
        self.positions = self.create_parameter([CONTEXT, WIDTH])
        self.blocks = nn.Sequential(*(Block() for _ in range(BLOCKS)))
        self.head = nn.Sequential(nn.LayerNorm(WIDTH), nn.Linear(WIDTH, characters))

    def forward(self, ids: Tensor) -> Any:
        return self.head(self.blocks(self.characters(ids) + self.positions[: ids.shape[1]]))


def loss_on(model: nn.Layer, ids: Any, count: int, random: np.random.Generator) -> Tensor:
    """Return the loss on that many random passages."""
    length = min(CONTEXT + 1, len(ids))
    starts = random.integers(len(ids) - length + 1, size=(count, 1))
    passages = ol.to_tensor(ids[starts + np.arange(length)])
    return F.cross_entropy(model(passages[:, :-1]), passages[:, 1:])


def train(model: nn.Layer, ids: Any, steps: int, random: np.random.Generator) -> list[float]:
    warmup = steps // 20
    schedule = LinearWarmup(CosineAnnealingDecay(RATE, steps - warmup), warmup, RATE / 10, RATE)
    optimizer = ol.optimizer.AdamW(
        schedule, parameters=model.parameters(), grad_clip=nn.ClipGradByGlobalNorm(1.0)
    )

    def step() -> float:
        loss = loss_on(model, ids, BATCH, random)
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
        return float(loss)

    return run_steps(step, steps)


def continued(model: nn.Layer, ids: list[int], count: int) -> list[int]:
    for _ in range(count):
        logits = model(ol.to_tensor([ids[-CONTEXT:]]))[0, -1] / TEMPERATURE
        noise = -(-ol.rand(logits.shape).log()).log()  # The largest sum is a draw from the softmax.
        ids = [*ids, int((logits + noise).argmax())]
    return ids


def read_corpus(path: Path, prompt: str) -> tuple[str, Any]:
    """Return the distinct characters of a file, and its text as positions among them."""
    text = normalize("NFC", read_text(path).strip())
    if len(text) < 2 * HELD_OUT:
        raise ValueError(f"{path} needs at least {2 * HELD_OUT} characters, and has {len(text)}")
    if unknown := set(prompt) - set(text):
        raise ValueError(f"the prompt has characters that {path} lacks: {sorted(unknown)}")
    codes, ids = np.unique(np.frombuffer(text.encode("utf-32-le"), "<u4"), return_inverse=True)
    return "".join(map(chr, codes)), ids


@click.command(help="Train a language model on the characters of FILE, and print what it writes.")
@click.argument("file", type=click.Path(exists=True, dir_okay=False, path_type=Path))
@click.option("--steps", type=click.IntRange(min=1), default=600, show_default=True)
@click.option("--prompt", default="", help="How its writing starts. By default, as FILE does.")
@click.option("--length", type=click.IntRange(min=0), default=300, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@plot_option
def main(
    file: Path, steps: int, prompt: str, length: int, seed: int, device: str, plot: Path
) -> None:
    prompt = normalize("NFC", prompt)
    try:
        ol.set_device(device)
        alphabet, ids = read_corpus(file, prompt)
    except (OSError, ValueError) as error:
        raise click.ClickException(str(error)) from None
    ol.seed(seed)
    random = np.random.default_rng(seed)
    model, cut = LanguageModel(len(alphabet)), len(ids) - len(ids) // HELD_OUT
    losses = train(model, ids[:cut], steps, random)
    model.eval()
    with ol.no_grad():
        held_out = loss_on(model, ids[cut:], 8 * BATCH, random)
        written = continued(model, list(map(alphabet.index, prompt)) or ids[:8].tolist(), length)
    click.echo(f"Loss: {losses[0]:.3f} at first, {losses[-1]:.3f} at last, {held_out:.3f} held out")
    plot_losses(losses, "Language model", plot)
    click.echo("\n" + shown("".join(alphabet[item] for item in written)))


if __name__ == "__main__":
    main()
