"""Fixed sets of cases, written as users write them: with operators and methods."""

from collections.abc import Callable
from typing import Any

import numpy as np

from oarlock_cli._bench.cases import Call, Case
from oarlock_cli._bench.everyday import everyday
from oarlock_cli._bench.libraries import OURS, PEERS
from oarlock_cli._bench.spellings import peer_expression
from oarlock_cli._samples import Shape

_FRESH_LENGTHS = 2000  # More than any cache of shapes holds.
# The call whose tolerance an expression is held to, where that is not its op on all its inputs.
_CALLS = {
    "a * 2.5": Call("multiply", "a, 2.5"),
    "a + b.T": Call("add", "a, b.T"),
    "a @ b.T": Call("matmul", "a, b.T"),
    "a[2:10]": Call("clone", "a[2:10]"),
    "a.T.clone()": Call("clone", "a.T"),
    "a.argmax(1)": Call("argmax", "a, 1"),
    **{f"a.reshape((1, {n}))": Call("reshape", f"a, (1, {n})") for n in (25, 64)},
    "a.sum(0)": Call("sum", "a, 0"),
    "xp.concat([a, b])": Call("concat", "[a, b]"),
    "xp.concat([a, b], axis=1)": Call("concat", "[a, b], 1"),
    "xp.tanh(a * b + 1.0).sum()": Call("sum", "xp.tanh(a * b + 1.0)"),
    "xp.where(mask, a, b)": Call("where", "mask, a, b"),
    "[x + x for x in many][-1]": Call("add", "many[-1], many[-1]"),
    "F.layer_norm(a, b, c, d)": Call("layer_norm", "a, b, c, d"),
}


def _case(
    name: str, op: str, expression: str | None, *shapes: Shape, calls: int = 1, **others: str
) -> Case:
    """Operands a, b, c have the given shapes. With no expression, `op` is a neural-network one."""

    def make_inputs() -> dict[str, Any]:
        random = np.random.default_rng(0)
        inputs: dict[str, Any] = {
            letter: random.standard_normal(shape, np.float32)
            for letter, shape in zip("abc", shapes, strict=False)
        }
        if op == "where":
            inputs["mask"] = random.random(shapes[0]) < 0.5
        if op == "layer_norm":
            inputs |= {"b": shapes[1], "c": inputs["b"], "d": inputs["c"]}
        if calls > 1:
            inputs["many"] = [inputs["a"][:length] for length in range(1, calls + 1)]
        return inputs

    expressions = {
        library: expression or peer_expression(op, "torch" if library == OURS else library, "a")
        for library in (OURS, *PEERS)
    }
    call = _CALLS.get(str(expressions[OURS]), Call(op, ", ".join("abc"[: len(shapes)])))
    return Case(name, op, shapes[0], "float32", expressions | others, make_inputs, call, calls)


def small(odd: bool = False) -> list[Case]:
    """Ops whose time is mostly call overhead."""
    n, side = (37, 5) if odd else (16, 8)
    vector, matrix = (n,), (side, side)
    return [
        _case(f"add {n}", "add", "a + b", vector, vector),
        _case(f"times a scalar {n}", "multiply", "a * 2.5", vector),
        _case(f"exp {n}", "exp", "xp.exp(a)", vector),
        _case(f"sum {n}", "sum", "a.sum()", vector),
        _case(f"matmul {side}x{side}", "matmul", "a @ b", matrix, matrix),
        _case("reshape", "reshape", f"a.reshape((1, {side * side}))", matrix),
        _case("slice", "slice", "a[2:10]", vector),
        _case(f"broadcast subtract {side}x{side}", "subtract", "a - b", matrix, (side,)),
        _case(f"where {n}", "where", "xp.where(mask, a, b)", vector, vector),
        _case(f"concat {n}", "concat", "xp.concat([a, b])", vector, vector),
        _case(f"add transposed {side}x{side}", "add", "a + b.T", matrix, matrix),
        _case(f"chain of four ops {n}", "tanh", "xp.tanh(a * b + 1.0).sum()", vector, vector),
        _case(
            "add, shapes never repeat",
            "add",
            "[x + x for x in many][-1]",
            (_FRESH_LENGTHS,),
            calls=_FRESH_LENGTHS,
        ),
    ]


def large(odd: bool = False) -> list[Case]:
    """Ops whose time is mostly the kernel's. `odd` avoids powers of two and whole vectors."""
    rows, columns = (1237, 771) if odd else (1024, 1024)
    short, long, huge = (20_011, 1_300_021, 11_000_003) if odd else (2**14, 2**20, 2**24)
    m, k, n = (77, 515, 1111) if odd else (128, 384, 1536)
    depth, width = (1001, 2503) if odd else (768, 3072)
    batch = (300, 13, 13) if odd else (256, 16, 16)
    vector, matrix, size = (long,), (rows, columns), f"{rows}x{columns}"
    copy = "a.T.clone(memory_format=xp.contiguous_format)"
    return [
        *(
            _case(f"add {count}", "add", "a + b", (count,), (count,))
            for count in (short, long, huge)
        ),
        _case(f"bias add {size}", "add", "a + b", matrix, (columns,)),
        _case(f"add transposed {size}", "add", "a + b.T", matrix, (columns, rows)),
        _case(f"exp {long}", "exp", "xp.exp(a)", vector),
        _case(f"tanh {long}", "tanh", "xp.tanh(a)", vector),
        _case(f"gelu {long}", "gelu", None, vector),
        _case(f"where {long}", "where", "xp.where(mask, a, b)", vector, vector),
        _case(f"concat {size}", "concat", "xp.concat([a, b], axis=1)", matrix, matrix),
        _case(f"sum {long}", "sum", "a.sum()", vector),
        _case(f"sum axis 0 {size}", "sum", "a.sum(0)", matrix),
        _case(f"argmax of rows {size}", "argmax", "a.argmax(1)", matrix),
        _case(f"softmax {size}", "softmax", None, matrix),
        _case(f"layer norm {size}", "layer_norm", None, matrix, (columns,), (columns,)),
        _case(
            f"transposing copy {size}",
            "clone",
            "a.T.clone()",
            matrix,
            numpy="a.T.copy()",
            torch=copy,
            paddle="a.T.contiguous()",
        ),
        _case(f"matmul {size}x{rows}", "matmul", "a @ b", matrix, (columns, rows)),
        _case(f"matmul {m}x{k}x{n}", "matmul", "a @ b", (m, k), (k, n)),
        _case(f"matmul {m}x{k}x{n} transposed", "matmul", "a @ b.T", (m, k), (n, k)),
        _case(f"vector @ matrix {depth}x{width}", "matmul", "a @ b", (depth,), (depth, width)),
        _case(f"matrix @ vector {depth}x{width}", "matmul", "a @ b", (depth, width), (width,)),
        _case(f"batched matmul {'x'.join(map(str, batch))}", "matmul", "a @ b", batch, batch),
        _case(f"sort {long}", "sort", "xp.sort(a)", vector, torch="xp.sort(a).values"),
    ]


def default() -> list[Case]:
    """A mix of small and large ops, which takes under a minute with every peer."""
    chosen = ("add", "sum", "matmul", "exp", "softmax", "layer_norm")
    first_of_each = {case.op: case for case in reversed(large()) if case.op in chosen}
    return [case for case in small() if case.op in chosen][:4] + list(first_of_each.values())[::-1]


SUITES: dict[str, Callable[[], list[Case]]] = {
    "default": default,
    "small": small,
    "large": large,
    "small-odd": lambda: small(odd=True),
    "large-odd": lambda: large(odd=True),
    "everyday": everyday,
    "everyday-odd": lambda: everyday(odd=True),
}
