"""Train the digit classifier in mixed precision, stop and go on at will, and serve the result.

    python examples/resume_and_serve.py train run    # After Ctrl-C, give the same command again.
    python examples/resume_and_serve.py serve run

A run that was stopped ends with the very weights of one that was not.
"""

from pathlib import Path
from typing import Any

import click

import oarlock as ol
from oarlock import amp, io, nn
from oarlock.nn import functional as F
from oarlock.optimizer.lr import OneCycleLR
from progress import run_steps
from train_digits import BATCH, network, split_digits

SEED = 0
folder_argument = click.argument("folder", type=click.Path(file_okay=False, path_type=Path))


class Run:
    """All that changes as the network trains."""

    def __init__(self, epochs: int, precision: str, workers: int) -> None:
        ol.seed(SEED)
        images, _, labels, _ = split_digits(SEED)
        samples = io.TensorDataset([ol.to_tensor(images), ol.to_tensor(labels)])
        self.loader = io.DataLoader(samples, batch_size=BATCH, shuffle=True, num_workers=workers)
        self.model = network()
        self.schedule = OneCycleLR(0.005, epochs * len(self.loader))
        self.optimizer = ol.optimizer.AdamW(
            self.schedule,
            parameters=parameter_groups(self.model),
            grad_clip=nn.ClipGradByGlobalNorm(1.0),
        )
        self.scaler = amp.GradScaler(enable=precision == "float16")  # bfloat16 has range enough.
        self.settings: dict[str, Any] = {"epochs": epochs, "precision": precision}
        self.losses: list[float] = []  # One for each epoch so far.

    def learn(self, images: ol.Tensor, labels: ol.Tensor) -> float:
        with amp.auto_cast(dtype=self.settings["precision"]):
            loss = F.cross_entropy(self.model(images), labels)
        self.scaler.scale(loss).backward()
        self.scaler.step(self.optimizer)
        self.scaler.update()
        self.optimizer.clear_grad()
        self.schedule.step()
        return float(loss)

    def state_dict(self) -> dict[str, Any]:
        return {
            "settings": self.settings,
            "losses": self.losses,
            "model": self.model.state_dict(),
            "optimizer": self.optimizer.state_dict(),  # It includes the schedule's.
            "scaler": self.scaler.state_dict(),
            "random": ol.get_rng_state(),  # For the shuffling and the dropout.
        }

    def set_state_dict(self, state: Any) -> None:
        if not isinstance(state, dict) or state.keys() != self.state_dict().keys():
            raise ValueError("it is not a checkpoint of this example")
        if state["settings"] != self.settings:
            raise ValueError(f"that run began with {state['settings']}")
        self.losses = state["losses"]
        self.model.set_state_dict(state["model"])
        self.optimizer.set_state_dict(state["optimizer"])
        self.scaler.load_state_dict(state["scaler"])
        ol.set_rng_state(state["random"])


def parameter_groups(model: nn.Layer) -> list[dict[str, Any]]:
    """Weights decay. Biases and the norm's scales do not, and learn at twice the rate."""
    weights = [item for item in model.parameters() if item.ndim > 1]
    vectors = [item for item in model.parameters() if item.ndim == 1]
    return [
        {"params": weights, "weight_decay": 0.05},
        {"params": vectors, "weight_decay": 0, "learning_rate": 2.0},
    ]


@click.group(help="Train a digit classifier in a run that can be resumed, and serve it.")
def main() -> None:
    pass


@main.command(help="Train, or go on from the checkpoint in FOLDER, and save the model there.")
@folder_argument
@click.option("--epochs", type=click.IntRange(min=1), default=10, show_default=True)
@click.option(
    "--precision", type=click.Choice(["float16", "bfloat16"]), default="float16", show_default=True
)
@click.option("--workers", type=click.IntRange(min=0), default=0, help="Processes that batch.")
def train(folder: Path, epochs: int, precision: str, workers: int) -> None:
    run, checkpoint = Run(epochs, precision, workers), folder / "checkpoint.safetensors"
    if checkpoint.exists():
        try:
            run.set_state_dict(ol.load(checkpoint))
        except ValueError as error:
            raise click.ClickException(f"cannot go on from {checkpoint}: {error}") from None
        click.echo(f"Going on after epoch {len(run.losses)}")

    def epoch() -> float:
        run.losses.append(sum(run.learn(*batch) for batch in run.loader) / len(run.loader))
        ol.save(run.state_dict(), checkpoint)  # If it is cut short, the last one stays whole.
        return run.losses[-1]

    run_steps(epoch, epochs - len(run.losses))
    ol.jit.save(run.model, folder / "model", [ol.static.InputSpec([None, 1, 8, 8])])
    click.echo(f"The model is saved in {folder}")


@main.command(help="Load the model in FOLDER, and test it on digits that it has not seen.")
@folder_argument
def serve(folder: Path) -> None:
    try:
        model = ol.jit.load(folder / "model")  # It needs none of the network's code.
    except (OSError, ValueError) as error:
        raise click.ClickException(f"{error}; run `train {folder}` to its end first") from None
    _, images, _, labels = map(ol.to_tensor, split_digits(SEED))
    with ol.no_grad():
        accuracy = ol.metric.accuracy(model(images), labels).item()
    click.echo(f"Accuracy on {len(labels)} held-out digits: {accuracy:.1%}")


if __name__ == "__main__":
    main()
