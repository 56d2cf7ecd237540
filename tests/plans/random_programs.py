"""Seeded random programs, with views, writes, broadcasting, mixed dtypes, branches and loops.

A program is Python source, so that a failure can be read and pasted. Each line is tried eagerly as
it is drawn, and kept if it runs and its result is moderate, so rounding errors stay small.
"""

import random
import re

import numpy as np

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static.nn import cond, while_loop

NAMES = {"ol": ol, "F": F, "cond": cond, "while_loop": while_loop}
ARGUMENTS, WEIGHTS = ("x0", "x1", "x2"), ("w0", "w1", "w2", "w3")

# Capital letters are tensors, `c` is a number and `n` a small int. Nothing here jumps at a value
# that two roundings could fall either side of.
EXPRESSIONS = """
    A + B; A - B; A * B; A * c; c - A; A / c; A / (1 + B * B); A + c; -A; A ** 2; A ** 3
    ol.tanh(A); F.relu(A); F.gelu(A); F.gelu(A, approximate=True); F.sigmoid(A); ol.exp(-A * A)
    ol.maximum(A, B); ol.minimum(A, c); ol.sqrt(1 + A * A); ol.sin(A) * B + A; abs(A)
    A @ B; A @ B + C; F.relu(A @ B + C); F.gelu(F.linear(A, B, C)); F.linear(A, B, C) + D
    ol.matmul(A, B, transpose_y=True); F.relu(ol.matmul(A, B, transpose_x=True)) + C; A @ B.mT
    F.softmax(A @ B.mT * c) @ C; F.softmax(A @ B.mT / c + D, axis=-1) @ C; F.softmax(A @ B) @ C
    F.softmax(A @ B, axis=0) @ C; F.softmax(A); F.log_softmax(A, axis=0)
    F.layer_norm(A + B, A.shape[-1], epsilon=0.1); F.layer_norm(A + B, C.shape, C, D, 0.1)
    A.sum(axis=-1, keepdims=True); A.mean(axis=0); A.sum(); ol.cumsum(A, axis=-1) / 4
    A.mT; A[n]; A[1:]; A[..., ::-1]; A[None]; A[..., n]; A[::2]; A.reshape([-1]); ol.flip(A)
    A.reshape(B.shape); ol.broadcast_to(A, B.shape); A.detach(); A.clone(); ol.squeeze(A, 0)
    A.astype("float64"); A.astype("float32", copy=False); A * ol.arange(A.shape[-1])
    ol.concat([A, B], axis=-1); ol.stack([A, B]); A[[1, 0, 1]]
    ol.take(A, ol.asarray([0, 0]), axis=0)
    ol.ones_like(A); ol.zeros(A.shape); ol.full(A.shape, c) + B; ol.to_tensor([c, 1.5]); ol.tril(A)
    ol.where(ol.arange(A.shape[-1]) % 2 == 0, A, B); A + ol.rand(A.shape)
    A * 1; A.mT.mT; A.clone() * B; ol.tanh(A) + ol.tanh(A); A * F.sigmoid(A); A.clip(c, 1) * B
    0.5 * A * (1 + ol.erf(A / 2**0.5)); A * ol.rsqrt((A * A).mean(-1, keepdims=True) + 0.1) * B
    A / A.shape[0]; A[: A.shape[0] // 2]; A.reshape([ol.shape(A)[-1], -1])
    A.reshape([-1]).reshape(A.shape)
    ol.where(ol.arange(A.shape[0]) < n, c, 1).reshape([-1] + [1] * (A.ndim - 1)) * A
    cond(FLAG, lambda: A + B, lambda: A * B); cond(FLAG, lambda: A, lambda: ol.tanh(A * c + 1))
    while_loop(lambda i, v: i < n, lambda i, v: (i + 1, ol.tanh(v * B)), [ol.zeros(()), A * B])[1]
"""
WRITES = """
    A += B; A *= c; A -= B; A /= c; A[n] = B; A[...] = B; A[1:] += B; A[..., n] = c; A -= A.mT
    ol.assign(A * 0 + ol.tanh(B), A); A[[0]] = c
    cond(FLAG, lambda: ol.assign(A * c, A), lambda: A)
"""


def forms(text):
    return [form.strip() for line in text.strip().splitlines() for form in line.split(";")]


class Program:
    def __init__(self, seed, writes=True, draws=True, needs_known_lengths=True):
        self._seed = seed
        self._random = draw = random.Random(seed)
        rows, width = draw.choice([2, 3, 7, 33]), draw.choice([2, 4, 9, 17, 70])
        shapes = [
            (rows, width),
            (width, width),
            (width,),
            (2, rows, width),
            (rows, 1),
            (rows, rows),
        ]
        self._shapes = {name: draw.choice(shapes) for name in ARGUMENTS}
        self._shapes |= dict(
            zip(WEIGHTS, [shapes[1], shapes[2], shapes[2], shapes[0]], strict=True)
        )
        self._lines, self._names = [], [*ARGUMENTS, *WEIGHTS]
        expressions = [form for form in forms(EXPRESSIONS) if draws or "rand" not in form]
        expressions = [x for x in expressions if needs_known_lengths or "layer_norm" not in x]
        length = draw.randint(3, 25)
        state = self._state()
        for _ in range(60 * length):
            if len(self._lines) < length:
                is_write = writes and draw.random() < 0.2
                state = self._try(
                    draw.choice(forms(WRITES) if is_write else expressions), is_write, state
                )
        results = [self._names[-1], *draw.sample(self._names, 2)]
        self.source = "\n    ".join(
            [
                f"def program({', '.join(ARGUMENTS)}, flag):",
                f"{', '.join(WEIGHTS)} = weights",
                *self._lines,
                f"return {', '.join(results)}",
            ]
        )

    def arrays(self, names, variant=0):
        values = np.random.default_rng([self._seed, variant, len(names)])
        return [values.uniform(-1, 1, self._shapes[name]).astype("float32") for name in names]

    def function(self, weights):
        scope = NAMES | {"weights": weights}
        exec(self.source, scope)
        return scope["program"]

    def _state(self):
        arrays = self.arrays(ARGUMENTS) + self.arrays(WEIGHTS)
        state = NAMES | {"flag": ol.asarray(True)}
        state |= dict(zip([*ARGUMENTS, *WEIGHTS], map(ol.to_tensor, arrays), strict=True))
        exec("\n".join(self._lines), state)
        return state

    def _try(self, form, is_write, state):
        draw, name = self._random, f"v{len(self._lines)}"
        for letter in "ABCD":
            recent = self._names[-3:] if letter == "A" and draw.random() < 0.6 else self._names
            form = _replace(form, letter, draw.choice(recent))
        form = _replace(form, "c", draw.choice(["0.5", "2", "(-1.25)", "0.125"]))
        form = _replace(form, "n", str(draw.randint(0, 2))).replace("FLAG", "flag")
        line = form if is_write else f"{name} = {form}"
        before = {key: (state[key].shape, state[key].dtype) for key in self._names}
        try:
            exec(line, state)
            touched = [state[key] for key in (self._names if is_write else [name])]
            is_kept = all(0 < x.size < 40_000 and abs(x).max() < 20 for x in touched) and all(
                (state[key].shape, state[key].dtype) == was for key, was in before.items()
            )
        except (ValueError, IndexError, TypeError):
            is_kept = False
        if is_kept:
            self._lines.append(line)
            self._names += [] if is_write else [name]
        return state if is_kept or not is_write else self._state()


def _replace(form, word, value):
    return re.sub(rf"(?<![.\w]){word}\b", value, form)
