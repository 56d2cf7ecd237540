"""A training run that stops halfway, in whatever `import paddle` gives.

With paddlepaddle installed, running this file writes Paddle's checkpoints to paddle_files/.
"""

from pathlib import Path

import numpy as np

FOLDER = Path(__file__).with_name("paddle_files")
_IMAGES = np.sin(np.arange(96.0) ** 2).reshape(4, 2, 4, 3).astype("float32")


def build(paddle):
    nn, lr = paddle.nn, paddle.optimizer.lr
    net = nn.Sequential(
        nn.Conv2D(2, 3, 3, bias_attr=False), nn.BatchNorm2D(3), nn.Flatten(), nn.Linear(6, 2)
    )
    schedule = lr.LinearWarmup(lr.StepDecay(0.05, 2, 0.5), 2, 0.01, 0.05)
    return net, schedule, paddle.optimizer.AdamW(schedule, parameters=net.parameters())


def train(paddle, net, schedule, optimizer):
    for _ in range(3):
        (net(paddle.to_tensor(_IMAGES)) - 1).square().mean().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()


def main():
    import paddle

    net, _, optimizer = run = build(paddle)
    train(paddle, *run)
    paddle.save(net.state_dict(), str(FOLDER / "halfway.pdparams"), protocol=2)
    paddle.save(optimizer.state_dict(), str(FOLDER / "halfway.pdopt"))
    train(paddle, *run)
    half = paddle.to_tensor([1.5, -2]).astype("bfloat16")
    nested = {"net": net.state_dict(), "more": [half, np.float64(0.25), "text", None, {1: 2j}]}
    paddle.save(nested, str(FOLDER / "end.pdparams"))


if __name__ == "__main__":
    main()
