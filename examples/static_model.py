"""Train a small network in a static program, save it, and serve it from another process.

It learns whether a point lies inside the unit circle:

    python examples/static_model.py train models/circle
    python examples/static_model.py serve models/circle 0.1,0.2 1.4,-1
"""

import click
import numpy as np

import oarlock as ol
from oarlock import Tensor, static
from oarlock.nn import functional as F

STEPS = 1500
LEARNING_RATE = 0.3


def dense(x: Tensor, width: int) -> Tensor:
    weight = static.create_parameter([x.shape[-1], width], "float32")
    return F.linear(x, weight, static.create_parameter([width], "float32", is_bias=True))


@click.group(help=__doc__)
def main() -> None:
    ol.enable_static()


@main.command(help="Train the network, and save it under PREFIX.")
@click.argument("prefix")
def train(prefix: str) -> None:
    points = static.data("points", [-1, 2], "float32")
    labels = static.data("labels", [-1, 2], "float32")
    log_chances = F.log_softmax(dense(F.relu(dense(points, 32)), 2))
    chance_inside = ol.exp(log_chances[:, 1])
    loss = -(labels * log_chances).sum(axis=1).mean()
    for parameter, gradient in static.append_backward(loss):
        ol.assign(parameter - LEARNING_RATE * gradient, parameter)

    ol.seed(0)
    executor = static.Executor(ol.CPUPlace())
    executor.run(static.default_startup_program())
    random = np.random.default_rng(0)
    for step in range(1, STEPS + 1):
        batch = random.uniform(-1.5, 1.5, (128, 2)).astype(np.float32)
        one_hot = np.eye(2, dtype=np.float32)[((batch**2).sum(axis=1) < 1).astype(int)]
        (value,) = executor.run(feed={"points": batch, "labels": one_hot}, fetch_list=[loss])
        if step % 300 == 0:
            click.echo(f"step {step}: loss {value:.3f}")
    static.save_inference_model(prefix, [points], [chance_inside], executor)


@main.command(
    help="Classify POINTS, each as x,y.", context_settings={"ignore_unknown_options": True}
)
@click.argument("prefix")
@click.argument("points", nargs=-1, required=True)
def serve(prefix: str, points: tuple[str, ...]) -> None:
    executor = static.Executor(ol.CPUPlace())
    try:
        program, (name,), fetches = static.load_inference_model(prefix, executor)
        rows = [[float(part) for part in point.split(",")] for point in points]
        (chances,) = executor.run(program, {name: rows}, fetches)
    except ValueError as error:
        raise click.ClickException(str(error)) from None
    for point, chance in zip(points, chances, strict=True):
        click.echo(f"{point} {'inside' if chance > 0.5 else 'outside'} ({chance:.3f})")


if __name__ == "__main__":
    main()
