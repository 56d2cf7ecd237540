"""Programs that mean the same in Paddle and in oarlock, and a way to run them in either.

With paddlepaddle installed, running this file writes Paddle's results to paddle_results.json.
"""

import itertools
import json
from pathlib import Path

import numpy as np

RESULTS = Path(__file__).with_name("paddle_results.json")

# `a` and `b` are 0-D. Gradients are taken for those of the floats that a program names.
FLOATS = {
    "a": np.float32(1.5),
    "b": np.float32(-2.25),
    "v": np.float32([0.5, 1.5, 4]),
    "m": np.float32([[1, -2, 3], [0.5, 5, -7]]),
    "w": np.float32([[1, 2], [3, 4], [5, 6]]),
}
OTHERS = {
    "i": np.int64(-7),
    "j": np.int64(2),
    "k": np.int64([3, -5, 4]),
    "yes": np.True_,
    "mask": np.array([True, False, True]),
}


def _pairs(functions, operands):
    return [f"p.{name}({pair})" for name, pair in itertools.product(functions.split(), operands)]


PROGRAMS = [
    *_pairs(
        "add subtract multiply divide maximum minimum mod floor_mod remainder",
        ["a, b", "a, m", "m, b"],
    ),
    *_pairs("pow", ["a, b", "a, v", "v, b"]),
    *_pairs(
        "floor_divide remainder add bitwise_and bitwise_or bitwise_xor", ["i, j", "i, k", "k, j"]
    ),
    *_pairs("logical_and logical_or logical_xor", ["yes, yes", "yes, mask", "mask, yes", "a, v"]),
    *_pairs("isfinite isinf isnan clone assign shape numel rank zeros_like ones_like", ["a", "m"]),
    *(
        "p.maximum(a, v)",
        "p.isclose(a, b)",
        "p.isclose(v, v + 1e-7)",
        "p.shape(mask)",
        "p.shape(m)[1]",
    ),
    *(
        "m.sum()",
        "m.mean()",
        "m[1, 2]",
        "m[0]",
        "-a",
        "a > 0",
        "2 - a",
        "3 / v",
        "2**a",
        "a * 2",
        "a % 2",
    ),
    *(
        "i / j",
        "~i",
        "~mask",
        "i & j",
        "k | j",
        "mask ^ yes",
        "p.full_like(m, 3)",
        "p.full_like(a, 3, 'int32')",
    ),
    *(
        "m @ w",
        "v @ v",
        "m @ v",
        "v @ w",
        "m.matmul(m, transpose_y=True)",
        "m.matmul(w, True, True)",
    ),
    *("F.linear(m, w)", "F.linear(m, w, v[:2])", "F.linear(m, w, a)", "a * a.detach() + a"),
    *(
        "p.ones([])",
        "p.zeros([2], 'int32')",
        "p.full([2, 1], 0.5)",
        "p.shape(p.randn([2, 3]))",
        "p.rank(p.rand([]))",
    ),
    *("p.to_tensor(True)", "p.to_tensor(1)", "p.to_tensor([1.5])", "p.assign(np.float64([1, 2]))"),
    *(
        "p.shape(p.empty(p.shape(m)))",
        "p.shape(p.empty([p.shape(m)[0], 7]))",
        "p.shape(p.empty([0, 2]))",
    ),
    *("p.empty_like(m, 'int32') * 0", "p.assign(m * 2, p.zeros([2, 3]))", "m.reshape([0, -1, 1])"),
    *(
        "p.max(m, 1)",
        "p.sum(m, axis=[], keepdim=True)",
        "p.concat([m, m], 1)",
        "p.transpose(m, [1, 0])",
    ),
    "p.static.nn.cond(a > 0, lambda: a * b, lambda: a + b)",
    "p.static.nn.cond(b > 0, lambda: (a * b, a), lambda: (a + b, b))[0]",
    "p.static.nn.while_loop(lambda n, x: n < 5, lambda n, x: (n + 1, x * 2), [j, v])[1]",
    "p.tensor.array_read(p.tensor.array_write(v * 3, z := p.zeros([1], 'int64')), z)",
]


def _evaluate(p, program, make):
    """Return the result and the gradients."""
    names = {name: make(name, value) for name, value in (FLOATS | OTHERS).items()}
    for name in FLOATS:
        names[name].stop_gradient = False
    result = eval(program, {"p": p, "F": p.nn.functional, "np": np, **names})
    mentioned = "".join(
        letter if letter.isalnum() or letter == "_" else " " for letter in program
    ).split()
    inputs = [names[name] for name in FLOATS if name in mentioned]
    is_differentiable = "float" in str(result.dtype).lower() and "_like" not in program
    return result, inputs if is_differentiable else []


def run_eagerly(p, program):
    result, inputs = _evaluate(p, program, lambda name, value: p.to_tensor(np.asarray(value)))
    if inputs:
        result.backward()
    return [item.numpy() for item in (result, *(x.grad for x in inputs))]


def run_statically(p, program):
    p.enable_static()
    try:
        with p.static.program_guard(main := p.static.Program(), p.static.Program()):
            result, inputs = _evaluate(
                p, program, lambda name, value: p.static.data(name, list(value.shape), value.dtype)
            )
            fetches = [result, *(p.static.gradients(result, inputs) if inputs else [])]
        feed = {name: np.asarray(value) for name, value in (FLOATS | OTHERS).items()}
        return p.static.Executor(p.CPUPlace()).run(main, feed=feed, fetch_list=fetches)
    finally:
        p.disable_static()


MODES = {"eager": run_eagerly, "static": run_statically}


def main():
    import paddle

    lines = []
    for (mode, run), program in itertools.product(MODES.items(), PROGRAMS):
        try:
            results = [[item.dtype.name, item.tolist()] for item in run(paddle, program)]
        except Exception as error:
            results = type(error).__name__
        lines.append(f"{json.dumps(f'{mode}: {program}')}: {json.dumps(results)}")
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main()
