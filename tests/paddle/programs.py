"""Lines of Paddle code, and a way to run them in whatever `import paddle` gives.

With paddlepaddle installed, running this file records Paddle's results in paddle_results.json.
"""

import json
import re
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_name("paddle_results.json")
# Statements may come first, each ended by `;;`.
PROGRAMS = [
    line
    for line in Path(__file__).with_name("programs.txt").read_text("utf-8").splitlines()
    if line and not line.startswith("#")
]


def _waves(*shape):
    return np.sin(np.arange(np.prod(shape)) ** 2 + 1.0).reshape(shape).astype("float32")


# The gradients of these are compared too, for those that a program names.
FLOATS = {
    "s": np.float32(2.5),
    "v": np.float32([3, 1, 2]),
    "x": np.float32([[1, -2.5, 3], [4, 0.25, 6.5]]),
    "m": _waves(3, 3) + 2 * np.eye(3, dtype="float32"),
    "c": _waves(2, 3, 4),
    "im": _waves(2, 4, 3, 2),
}
OTHERS = {
    "i": np.int32([[1, 2, 3], [4, 0, 7]]),
    "k": np.int64([2, 0]),
    "odd": np.float32([[np.nan, 1, -np.inf, 2], [5, np.inf, 3, 3], [4, 2, 8, 6]]),
    "gaps": np.float32([[np.nan, 1, 7, 2], [5, 0, 3, 4], [np.nan, 2, np.nan, 6]]),
}


def inputs_of(paddle, program):
    words = set(re.findall(r"(?<![.\w])\w+\b(?!=)", program))
    return {
        name: paddle.to_tensor(np.asarray(value), stop_gradient=name in OTHERS or "#" in program)
        for name, value in (FLOATS | OTHERS).items()
        if name in words
    }


def evaluate(paddle, program, **inputs):
    def filled(layer):
        for parameter in layer.parameters():
            parameter.set_value(_waves(*parameter.shape) / 4 + 0.5)
        return layer

    def trained(kind, rate=0.1, **settings):
        """Three steps, of which the last gives the bias no gradient."""
        layer, data = filled(paddle.nn.Linear(3, 2)), paddle.to_tensor(FLOATS["x"])
        optimizer = getattr(paddle.optimizer, kind)(rate, parameters=layer.parameters(), **settings)
        for step in range(3):
            (layer(data) if step < 2 else layer.weight).square().mean().backward()
            optimizer.step()
            optimizer.clear_grad()
        return [item.detach() for item in layer.parameters()]

    def rates(schedule):
        return [(schedule(), schedule.step())[0] for _ in range(5)]

    nn = paddle.nn
    names = {"P": paddle, "T": paddle.to_tensor, "nn": nn, "F": nn.functional, "np": np, **inputs}
    names |= {"L": paddle.linalg, "filled": filled, "trained": trained, "rates": rates}
    *statements, last = program.split(";; ")
    exec("\n".join(statements), names)
    return eval(last, names)


def plain(paddle, value):
    """Return a value as JSON can hold it. A tensor is `{dtype: [shape, elements]}`."""
    if isinstance(value, list | tuple):
        return [plain(paddle, item) for item in value]
    if not isinstance(value, paddle.Tensor):
        return value
    array = value.numpy()
    flat = array.ravel().view(array.real.dtype).tolist()
    elements = [float(f"{item:.6g}") if isinstance(item, float) else item for item in flat]
    return {array.dtype.name: [list(array.shape), elements]}


def run(paddle, program):
    """Return the result and the gradients. A program that ends in a comment has none."""
    inputs = inputs_of(paddle, program)
    result = evaluate(paddle, program, **inputs)
    first = result[0] if isinstance(result, list | tuple) and result else result
    leaves = [item for item in inputs.values() if not item.stop_gradient]
    if not (leaves and isinstance(first, paddle.Tensor) and first.is_floating_point()):
        return plain(paddle, [result])
    factors = paddle.to_tensor(_waves(*first.shape) if first.ndim else 1.0).astype(first.dtype)
    gradients = paddle.grad((first * factors).sum(), leaves, allow_unused=True)
    return plain(paddle, [result, gradients])


def main():
    import paddle

    lines = (
        f"{json.dumps(item)}: {json.dumps(run(paddle, item), separators=(',', ':'))}"
        for item in PROGRAMS
    )
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main()
