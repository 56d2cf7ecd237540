"""Time whole models on a GPU, under `to_static`, beside eager PyTorch and `torch.compile`.

The models have the published ones' sizes and random weights, so nothing is downloaded. Each is
written once, for both libraries. A call ends when the GPU has finished, as a caller would see it.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from harness import best_time, check_close, fastest, report, select
from networks_speed import NETWORKS, Parts

import oarlock as ol

BATCHES = 1, 64
ROUNDS, SECONDS_PER_TURN = 3, 0.15
SENTENCE, CACHE_ROOM = 32, 256  # In tokens.

Model = tuple[Callable[..., Any], list[Any]]  # A function and its inputs.


class Oarlock:
    """What the libraries spell differently. Both draw the same weights, and each has its layout."""

    xp: Any = ol
    F: Any = ol.nn.functional
    place = "gpu"

    def __init__(self) -> None:
        self.random = np.random.default_rng(0)

    def tensor(self, array: Any) -> Any:
        return ol.to_tensor(array, place=self.place)

    def normal(self, *shape: int) -> Any:
        return self.tensor(self.random.standard_normal(shape, np.float32))

    def matrix(self, values: Any) -> Any:
        return self.tensor(values)

    def linear(self, read: int, made: int, has_bias: bool = False) -> Callable[[Any], Any]:
        values = self.random.standard_normal((read, made), np.float32) / math.sqrt(read)
        weight, bias = self.matrix(values), self.normal(made) if has_bias else None
        return lambda x: self.F.linear(x, weight, bias)

    def attention(self, query: Any, key: Any, value: Any, mask: Any = None) -> Any:
        """Each is (batch, length, heads, width)."""
        return self.F.scaled_dot_product_attention(query, key, value, mask)

    def placed(self, layer: Any) -> Any:
        return layer.to(self.place)


class PyTorch(Oarlock):
    xp, F, place = torch, torch.nn.functional, "cuda"

    def tensor(self, array: Any) -> Any:
        return torch.tensor(array, device=self.place)

    def matrix(self, values: Any) -> Any:
        return self.tensor(values.T.copy())

    def attention(self, query: Any, key: Any, value: Any, mask: Any = None) -> Any:
        parts = [x.transpose(1, 2) for x in (query, key, value)]
        is_grouped = key.shape[2] != query.shape[2]
        attended = self.F.scaled_dot_product_attention(*parts, mask, enable_gqa=is_grouped)
        return attended.transpose(1, 2)


def minilm(lib: Oarlock, batch: int, layers: int = 6, width: int = 384, heads: int = 12) -> Model:
    def norm() -> Callable[[Any], Any]:
        weight, bias = lib.normal(width), lib.normal(width)
        return lambda x: lib.F.layer_norm(x, [width], weight, bias)

    def block() -> Callable[[Any], Any]:
        *parts, output = (lib.linear(width, width, True) for _ in range(4))
        up, down = lib.linear(width, 4 * width, True), lib.linear(4 * width, width, True)
        first_norm, second_norm = norm(), norm()

        def forward(x: Any) -> Any:
            split = (part(x).reshape([batch, SENTENCE, heads, -1]) for part in parts)
            x = first_norm(x + output(lib.attention(*split).reshape(x.shape)))
            return second_norm(x + down(lib.F.gelu(up(x))))

        return forward

    words, positions = lib.normal(30522, width), lib.normal(SENTENCE, width)
    steps = [norm(), *(block() for _ in range(layers))]

    def embed(ids: Any) -> Any:
        x = lib.F.embedding(ids, words) + positions
        for step in steps:
            x = step(x)
        return x.mean(1)

    return embed, [lib.tensor(lib.random.integers(0, 30522, (batch, SENTENCE)))]


def smollm2(lib: Oarlock, batch: int, layers: int = 30, vocabulary: int = 49152) -> Model:
    """One step of decoding, with a cache that is half full."""
    features, hidden, width, heads, shared_heads = 576, 1536, 64, 9, 3

    def norm() -> Any:
        return lib.placed(lib.xp.nn.RMSNorm(features, 1e-5))

    def rotated(x: Any, cos: Any, sin: Any) -> Any:
        return x * cos + lib.xp.concat([-x[..., width // 2 :], x[..., : width // 2]], -1) * sin

    def block() -> Callable[..., Any]:
        parts = [lib.linear(features, n * width) for n in (heads, shared_heads, shared_heads)]
        output, down = lib.linear(features, features), lib.linear(hidden, features)
        gate, up = lib.linear(features, hidden), lib.linear(features, hidden)
        first_norm, second_norm = norm(), norm()

        def forward(x: Any, cache: Any, position: Any, is_shown: Any, *turn: Any) -> Any:
            normal = first_norm(x)
            query, key, value = (part(normal).reshape([batch, 1, -1, width]) for part in parts)
            keys, values = cache[0], cache[1]
            keys[:, position], values[:, position] = rotated(key, *turn), value
            attended = lib.attention(rotated(query, *turn), keys, values, is_shown)
            x = x + output(attended.reshape(x.shape))
            normal = second_norm(x)
            return x + down(lib.F.silu(gate(normal)) * up(normal))

        return forward

    words, blocks = lib.normal(vocabulary, features), [block() for _ in range(layers)]
    last_norm, head = norm(), lib.linear(features, vocabulary)
    frequencies = lib.tensor(np.tile(1e5 ** -(np.arange(0, width, 2, "float32") / width), 2))
    places = lib.tensor(np.arange(CACHE_ROOM)[None])

    def decode(ids: Any, position: Any, cache: Any) -> Any:
        x, angles = lib.F.embedding(ids, words), position * frequencies
        step = position, places <= position, angles.cos(), angles.sin()
        for index, forward in enumerate(blocks):
            x = forward(x, cache[index], *step)
        return head(last_norm(x))

    ids = lib.tensor(lib.random.integers(0, vocabulary, (batch, 1)))
    cache = lib.normal(layers, 2, 1, CACHE_ROOM, shared_heads, width)
    return decode, [ids, lib.tensor([CACHE_ROOM // 2]), lib.xp.concat([cache] * batch, 2)]


def resnet50(lib: Oarlock, batch: int, side: int = 224) -> Model:
    model = lib.placed(NETWORKS["ResNet-50"](Parts(lib.xp.nn))[:-1])
    model.eval()
    for weight in model.parameters():  # The norms stay as they start.
        if weight.ndim == 4:
            weight[...] = lib.normal(*weight.shape) / math.sqrt(math.prod(weight.shape[1:]))
    head = lib.linear(2048, 1000, True)
    return lambda images: head(model(images)), [lib.normal(batch, 3, side, side)]


MODELS = {"MiniLM": minilm, "ResNet-50": resnet50, "SmolLM2 decoding": smollm2}
PEERS: dict[str, Callable[[Any], Any]] = {"PyTorch": lambda f: f, "torch.compile": torch.compile}


def finish(function: Callable[..., Any], inputs: list[Any]) -> Any:
    result = function(*inputs)
    ol.synchronize()  # It waits for PyTorch's work too.
    return result


def compare(case: str, build: Callable[[Oarlock], Model], peer: str) -> None:
    (our_model, our_inputs), (their_model, their_inputs) = build(Oarlock()), build(PyTorch())
    ours = partial(finish, ol.jit.to_static(our_model), our_inputs)
    theirs = partial(finish, PEERS[peer](their_model), their_inputs)
    for _ in range(5):  # By then, both have compiled and captured all that they will.
        found, expected = ours(), theirs().cpu().numpy()
    check_close(case, found, expected, 1e-3 * abs(expected).max())
    calls = {"oarlock": ours, peer: theirs}
    timers = {name: partial(best_time, call, SECONDS_PER_TURN, 3) for name, call in calls.items()}
    times = fastest(ROUNDS, timers)
    report(case, times.pop("oarlock"), times)


def main() -> None:
    cases = {
        f"{name}, batch {batch}, beside {peer}": (partial(build, batch=batch), peer)
        for peer in PEERS
        for batch in BATCHES
        for name, build in MODELS.items()
    }
    chosen = select(cases, __doc__)
    ol.set_device(Oarlock.place)
    torch.backends.cudnn.allow_tf32 = False  # All three compute in float32.
    torch.backends.cudnn.benchmark = True
    with ol.no_grad(), torch.inference_mode(), ol.use_backend(None, fallback="error"):
        for case in chosen:
            compare(case, *cases[case])


if __name__ == "__main__":
    main()
