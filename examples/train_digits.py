"""Train a convolutional network on scikit-learn's 8x8 handwritten digits.

The same network trains eagerly or, with --static, in a static program:

    python examples/train_digits.py
"""

import math
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import click
import numpy as np
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F
from oarlock.optimizer.lr import CosineAnnealingDecay, LRScheduler
from progress import plot_losses, plot_option, run_steps

BATCH = 64


class Classifier(NamedTuple):
    """Both take and give NumPy arrays."""

    learn: Callable[[Any, Any], Any]
    scores: Callable[[Any], Any]


def split_digits(seed: int) -> list[Any]:
    """Return the images to train on, those to test on, and then the labels of each."""
    digits = load_digits()
    images, labels = digits.images[:, None].astype(np.float32) / 16, digits.target.astype(np.int64)
    return list(train_test_split(images, labels, stratify=labels, random_state=seed))


def network() -> nn.Layer:
    return nn.Sequential(
        nn.Conv2D(1, 16, 3, padding=1),
        nn.BatchNorm2D(16),
        nn.ReLU(),
        nn.Conv2D(16, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2D(2),
        nn.Flatten(),
        nn.Dropout(0.2),
        nn.Linear(32 * 4 * 4, 10),
    )


def eager_classifier(schedule: LRScheduler) -> Classifier:
    model = network()
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())

    def learn(images: Any, labels: Any) -> Any:
        loss = F.cross_entropy(model.train()(ol.to_tensor(images)), ol.to_tensor(labels))
        loss.backward()
        optimizer.step()
        optimizer.clear_grad()
        return loss.numpy()

    @ol.no_grad()
    def scores(images: Any) -> Any:
        return model.eval()(ol.to_tensor(images)).numpy()

    return Classifier(learn, scores)


def static_classifier(schedule: LRScheduler) -> Classifier:
    startup, training, testing = static.Program(), static.Program(), static.Program()
    with static.program_guard(training, startup):
        model = network()
        logits = model(static.data("images", [-1, 1, 8, 8], "float32"))
        loss = F.cross_entropy(logits, static.data("labels", [-1], "int64"))
        ol.optimizer.AdamW(schedule).minimize(loss)
    with static.program_guard(testing, startup):
        scores = model.eval()(static.data("images", [-1, 1, 8, 8], "float32"))
    executor = static.Executor()
    executor.run(startup)
    return Classifier(
        lambda x, y: executor.run(training, {"images": x, "labels": y}, [loss])[0],
        lambda x: executor.run(testing, {"images": x}, [scores])[0],
    )


def shuffled_batches(count: int, random: np.random.Generator) -> Iterator[Any]:
    while True:
        yield from np.array_split(random.permutation(count), math.ceil(count / BATCH))


@click.command(help="Train a digit classifier, and test it on digits that it has not seen.")
@click.option("--static", "is_static", is_flag=True, help="Train in a static program.")
@click.option("--epochs", type=click.IntRange(min=1), default=10, show_default=True)
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, show_default=True)
@click.option("--device", default="cpu", show_default=True, help="Where to run, such as gpu.")
@plot_option
def main(is_static: bool, epochs: int, seed: int, device: str, plot: Path) -> None:
    try:
        ol.set_device(device)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    ol.seed(seed)
    images, test_images, labels, test_labels = split_digits(seed)
    steps = epochs * math.ceil(len(images) / BATCH)
    schedule = CosineAnnealingDecay(0.005, steps)
    classifier = (static_classifier if is_static else eager_classifier)(schedule)
    batches = shuffled_batches(len(images), np.random.default_rng(seed))

    def step() -> float:
        chosen = next(batches)
        loss = classifier.learn(images[chosen], labels[chosen])
        schedule.step()
        return float(loss)

    losses = run_steps(step, steps)
    accuracy = (classifier.scores(test_images).argmax(1) == test_labels).mean()
    click.echo(f"Accuracy on {len(test_labels)} held-out digits: {accuracy:.1%}")
    plot_losses(losses, "Digit classifier", plot)


if __name__ == "__main__":
    main()
