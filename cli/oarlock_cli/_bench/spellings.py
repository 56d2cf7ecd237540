"""How each peer spells an op, and what of its results can be compared."""

from collections.abc import Callable
from typing import Any

import numpy as np

import oarlock
from oarlock_cli._bench.libraries import PEERS

_LINALG = "cholesky det eig eigh eigvals eigvalsh inv pinv qr slogdet svdvals"

# An op's typical call, where a peer does not spell it as we do. The positional
# arguments of the op's first sample are a, b, c and d. None means that there is no counterpart.
_SPELLINGS: dict[str, dict[str, str | None]] = {
    "argsort": {
        "numpy": "xp.argsort(a, stable=True)",
        "torch": "xp.argsort(a, stable=True)",
        "paddle": "xp.argsort(a, stable=True)",
    },
    "astype": {"numpy": "a.astype(b)", "torch": "a.to(b)", "paddle": "a.astype(b)"},
    "arange": dict.fromkeys(PEERS, "xp.arange(c, dtype=d)"),
    "bitwise_invert": dict.fromkeys(PEERS, "~a"),
    "clone": {"numpy": "a.copy()"},
    "conj": {"torch": "xp.conj_physical(a)"},  # Its conj only sets a flag.
    "cumulative_prod": dict.fromkeys(PEERS, "xp.cumprod(a, -1)"),
    "cumulative_sum": dict.fromkeys(PEERS, "xp.cumsum(a, -1)"),
    "divide": dict.fromkeys(PEERS, "a / b"),
    "embedding": {"numpy": "b[a]", "torch": "b[a]", "paddle": "b[a]"},
    "equal": dict.fromkeys(PEERS, "a == b"),
    "expand_dims": dict.fromkeys(("torch", "paddle"), "a.unsqueeze(b)"),
    "eye": dict.fromkeys(PEERS, "xp.eye(a, b, dtype=dtype)"),
    "flip": {
        "torch": "xp.flip(a, list(range(a.ndim)))",
        "paddle": "xp.flip(a, list(range(a.ndim)))",
    },
    "full": dict.fromkeys(PEERS, "xp.full(a, b, dtype=dtype)"),
    "fused_add_layer_norm": {
        "numpy": "((t := a + b) - t.mean(-1)[..., None]) / xp.sqrt(t.var(-1)[..., None] + 1e-5)"
        " * d + e",
        "torch": "F.layer_norm(a + b, c, d, e)",
        "paddle": "F.layer_norm(a + b, c, d, e)",
    },
    "fused_attention": {
        "numpy": "(t := xp.exp((s := a @ b.mT * e + d) - s.max(-1, keepdims=True)))"
        " / t.sum(-1, keepdims=True) @ c",
        "torch": "F.scaled_dot_product_attention(a, b, c, d[None], scale=e)",
        "paddle": "F.softmax(a @ b.mT * e + d, -1) @ c",
    },
    "fused_elementwise": dict.fromkeys(PEERS, "xp.sqrt(a[0] * a[1] + a[2])"),
    "fused_map": dict.fromkeys(PEERS, "xp.where(a[0] > a[1], a[0] * a[1], a[2])"),
    "fused_map_reduce": dict.fromkeys(PEERS, "xp.where(a[0] > a[1], a[0] * a[1], a[2]).sum(-1)"),
    "fused_linear": {
        "numpy": "xp.maximum(a @ b + c, 0) + d",
        "torch": "F.relu(F.linear(a, b.T, c)) + d",
        "paddle": "F.relu(F.linear(a, b, c)) + d",
    },
    "gelu": {
        # NumPy has no erf, so it gets the approximation, which is cheaper.
        "numpy": "0.5 * a * (1 + xp.tanh(0.7978845608 * (a + 0.044715 * a * a * a)))",
        "torch": "F.gelu(a)",
        "paddle": "F.gelu(a)",
    },
    "index_add": {
        "numpy": "(t := a.copy(), xp.add.at(t, b, d))[0]",
        "torch": "a.index_put((b,), d, accumulate=True)",
    },
    "index_copy": {
        "numpy": "(t := a.copy(), t.__setitem__(b, d))[0]",
        "torch": None,
        "paddle": None,
    },
    "layer_norm": {
        "numpy": "(a - a.mean(-1)[..., None]) / xp.sqrt(a.var(-1)[..., None] + 1e-5) * c + d",
        "torch": "F.layer_norm(a, b, c, d)",
        "paddle": "F.layer_norm(a, b, c, d)",
    },
    "linear": {"numpy": "a @ b + c", "torch": "F.linear(a, b.T, c)", "paddle": "F.linear(a, b, c)"},
    "linspace": dict.fromkeys(PEERS, "xp.linspace(a, b, c, dtype=d)"),
    "log_softmax": {
        "numpy": "(t := a - a.max(-1, keepdims=True)) - xp.log(xp.exp(t).sum(-1, keepdims=True))",
        "torch": "F.log_softmax(a, -1)",
        "paddle": "F.log_softmax(a, -1)",
    },
    "matrix_transpose": dict.fromkeys(PEERS, "a.mT"),
    "permute_dims": {"torch": "a.permute(b)", "paddle": "a.transpose(b)"},
    "rand": {
        "numpy": "random.random(c, d)",
        "torch": "xp.rand(c, dtype=d)",
        "paddle": "xp.rand(c, d)",
    },
    "randint": {
        "numpy": "random.integers(c, c + d, e, f)",
        "torch": "xp.randint(c, c + d, e, dtype=f)",
        "paddle": "xp.randint(c, c + d, e, dtype=f)",
    },
    "randn": {
        "numpy": "random.standard_normal(c, d)",
        "torch": "xp.randn(c, dtype=d)",
        "paddle": "xp.randn(c, d)",
    },
    "relu": {"numpy": "xp.maximum(a, 0)", "torch": "F.relu(a)", "paddle": "F.relu(a)"},
    "repeat_positions": {
        "numpy": "a.clip(0).cumsum().searchsorted(xp.arange(xp.prod(b)), 'right')",
        "torch": None,
        "paddle": None,
    },
    "rms_norm": {
        "numpy": "a / xp.sqrt((a * a).mean(-1, keepdims=True) + 1e-5) * c",
        "torch": "F.rms_norm(a, b, c, 1e-5)",
        "paddle": "a * xp.rsqrt((a * a).mean(-1, keepdim=True) + 1e-5) * c",
    },
    "rsqrt": {"numpy": "1 / xp.sqrt(a)"},
    "searchsorted": dict.fromkeys(PEERS, "xp.searchsorted(a, b)"),
    "sigmoid": {"numpy": "1 / (1 + xp.exp(-a))"},
    "silu": {"numpy": "a / (1 + xp.exp(-a))"},
    "softmax": {
        "numpy": "(t := xp.exp(a - a.max(-1, keepdims=True))) / t.sum(-1, keepdims=True)",
        "torch": "F.softmax(a, -1)",
        "paddle": "F.softmax(a, -1)",
    },
    "sort": {"torch": "xp.sort(a).values"},
    "std": {"torch": "xp.std(a, correction=0)", "paddle": "xp.std(a, unbiased=False)"},
    "take": {"numpy": "xp.take(a, b, 0)", "torch": "a[b]", "paddle": "a[b]"},
    "transpose": {"torch": "a.permute(b)"},
    "adam_step": dict.fromkeys(PEERS, "f * a - d * b / (xp.sqrt(c) + e)"),
    "scaled_add": dict.fromkeys(PEERS, "c * a + d * b"),
    "relu_grad": {
        "numpy": "xp.where(b > 0, a, 0)",
        "torch": "xp.ops.aten.threshold_backward(a, b, 0)",
        "paddle": None,
    },
    "gelu_grad": {"numpy": None, "torch": "xp.ops.aten.gelu_backward(a, b)", "paddle": None},
    "softmax_grad": {
        "numpy": "b * (a - (a * b).sum(-1, keepdims=True))",
        "torch": "xp._softmax_backward_data(a, b, -1, a.dtype)",
        "paddle": None,
    },
    "layer_norm_grad": {
        "numpy": "((g := a * c) - g.mean(-1)[..., None] - (t := b - b.mean(-1)[..., None])"
        " * (g * t).mean(-1)[..., None] / (v := b.var(-1)[..., None] + d)) / xp.sqrt(v)",
        "torch": None,
        "paddle": None,
    },
    "softmax_cross_entropy": {
        "numpy": "xp.log(xp.exp(t := a - a.max(-1, keepdims=True)).sum(-1))"
        " - xp.take_along_axis(t, b[..., None], -1)[..., 0]",
        "torch": "F.cross_entropy(a.view(-1, a.shape[-1]), b.view(-1), reduction='none')"
        ".view(b.shape)",
        "paddle": "F.cross_entropy(a, b, reduction='none')",
    },
    "softmax_cross_entropy_grad": {
        "numpy": "a[..., None] * ((t := xp.exp(b - b.max(-1, keepdims=True)))"
        " / t.sum(-1, keepdims=True) - (c[..., None] == xp.arange(b.shape[-1])))",
        "torch": None,
        "paddle": None,
    },
    "var": {"torch": "xp.var(a, correction=0)", "paddle": "xp.var(a, unbiased=False)"},
    **{
        name: dict.fromkeys(PEERS, f"xp.{name}(a, dtype=dtype)")
        for name in ("empty", "ones", "zeros")
    },
    "conv2d_input_grad": {
        "torch": "xp.nn.grad.conv2d_input((len(a), b.shape[1], *c), b, a, padding=1)"
    },
    "conv2d_weight_grad": {
        "torch": "xp.nn.grad.conv2d_weight(b, (a.shape[1], b.shape[1], *c), a, padding=1)"
    },
    **{
        name: {"numpy": None, "torch": spelling, "paddle": spelling}
        for name, spelling in [
            ("adaptive_avg_pool2d", "F.adaptive_avg_pool2d(a, b)"),
            ("batch_norm", "F.batch_norm(a, b, c, d, e)"),
            ("conv2d", "F.conv2d(a, b, c, padding=1)"),
            (
                "fused_conv2d",
                "F.relu(F.conv2d(a, b, padding=1) * c[:, None, None] + d[:, None, None] + e)",
            ),
            ("max_pool2d", "F.max_pool2d(a, 3, 2, 1)"),
        ]
    },
    "avg_pool2d": {
        "numpy": None,
        "torch": "F.avg_pool2d(a, 3, 2, 1, count_include_pad=False)",
        "paddle": "F.avg_pool2d(a, 3, 2, 1)",
    },
    **{name: dict.fromkeys(PEERS, f"xp.linalg.{name}(a)") for name in _LINALG.split()},
    **{name: dict.fromkeys(PEERS, f"xp.fft.{name}(a)") for name in ("fft", "rfft")},
    "irfft": dict.fromkeys(PEERS, "xp.fft.irfft(a, norm='forward')"),
    "solve": dict.fromkeys(PEERS, "xp.linalg.solve(a, b)"),
    "svd": dict.fromkeys(PEERS, "xp.linalg.svd(a, full_matrices=False)"),
}
# Invariants to compare where libraries differ in signs, in order or in how they pack results.
_COMPARED: dict[str, Callable[[list[Any]], Any]] = {
    **dict.fromkeys(["eig", "eigvals"], lambda results: np.sort(np.abs(results[0]))),
    "eigh": lambda results: results[0],
    "qr": lambda results: np.abs(results[1]),
    "slogdet": lambda results: np.reshape(results, (2, -1)),
    "svd": lambda results: results[1],
}
# A peer's result for these is not expected to equal ours.
UNCOMPARABLE = frozenset({"empty", "rand", "randint", "randn"})


def compared(op: str, results: list[Any]) -> list[Any]:
    return [_COMPARED[op](results)] if op in _COMPARED else results


def peer_expression(op: str, peer: str, positional: str) -> str | None:
    """Return None if the peer has no counterpart."""
    if peer in (spellings := _SPELLINGS.get(op, {})):
        return spellings[peer]
    if peer == "numpy":
        return f"xp.{op}({positional})" if hasattr(np, op) else None
    if op in oarlock.__all__:
        return f"xp.{op}({positional})"
    return f"F.{op}({positional})" if op in oarlock.nn.functional.__all__ else None
