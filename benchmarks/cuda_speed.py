"""Time the cuda backend beside PyTorch on the same memory, and beside the GPU's copy bandwidth.

Every result is first compared with PyTorch's.
"""

import statistics
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import torch
from harness import interleave, select

import oarlock as ol

ROUNDS = 5
LARGE = 2**28  # Elements: many times any cache.
SQUARE, WIDE, TALL = (2**14, 2**14), (2**8, 2**20), (2**20, 2**8)
ODD = (16001, 16777)
FLOATS = ("float32", "float16", "bfloat16", "float64")

UNARY = """
    abs negative sign square reciprocal floor round sqrt rsqrt exp expm1 log log1p log2 log10 sin
    cos tan asin acos atan sinh cosh tanh erf sigmoid isnan clone
""".split()


class Case(NamedTuple):
    group: str
    ours: str  # Of a, b and c, which have these shapes, and `mask`.
    shapes: tuple[tuple[int, ...], ...]
    dtype: str = "float32"
    theirs: str | None = None


def elementwise_cases() -> Iterator[Case]:
    one, two = ((LARGE,),), ((LARGE,), (LARGE,))
    for dtype in FLOATS:
        for name in UNARY:
            yield Case("elementwise", f"xp.{name}(a)", one, dtype)
        for text in ("a * 2.5", "a ** 2", "a.clip(0.2, 0.7)", "F.relu(a)", "F.gelu(a)"):
            yield Case("elementwise", text, one, dtype)
        for text in ("a + b", "a * b", "a / b", "a < b", "a % b", "a ** b", "xp.maximum(a, b)"):
            yield Case("elementwise", text, two, dtype)
        yield Case("elementwise", "xp.where(mask, a, b)", two, dtype)
        yield Case("elementwise", "a + b", (SQUARE, SQUARE[1:]), dtype)
        yield Case("elementwise", "a * b", (SQUARE, (SQUARE[0], 1)), dtype)
    for dtype in ("int8", "int32", "int64"):
        for text in ("a + b", "a & b", "a == b", "a // b"):
            yield Case("elementwise", text, two, dtype)
    yield Case("elementwise", "a.astype('float16')", one, theirs="a.half()")
    yield Case("elementwise", "a.astype('float32')", one, "bfloat16", theirs="a.float()")
    for dtype in FLOATS[:2]:
        yield Case("strided", "a + b", (ODD, ODD[1:]), dtype)
        yield Case("strided", "a[1:] + b[:-1]", two, dtype)
        yield Case("strided", "a + b.T", (SQUARE, SQUARE), dtype)
        yield Case("strided", "a.T.clone()", (SQUARE,), dtype, theirs="a.T.contiguous()")


def reduction_cases() -> Iterator[Case]:
    for dtype in (*FLOATS, "int32"):
        for name in ("sum", "max", "argmax", *(["mean"] if dtype in FLOATS else [])):
            theirs = name.replace("max", "amax") if name == "max" else name
            yield Case("reduction", f"a.{name}()", ((LARGE,),), dtype, f"a.{theirs}()")
            shapes = (SQUARE, WIDE, TALL, ODD) if name == "sum" else (SQUARE,)
            for shape in shapes:
                for axis in (0, 1):
                    yield Case(
                        "reduction", f"a.{name}({axis})", (shape,), dtype, f"a.{theirs}({axis})"
                    )
        for axis in (0, 1) if dtype in FLOATS else ():
            yield Case(
                "reduction", f"a.var({axis})", (SQUARE,), dtype, f"a.var({axis}, correction=0)"
            )


def other_cases() -> Iterator[Case]:
    for dtype in FLOATS[:2]:
        for shape in ((2**21, 128), (2**18, 1024), (2**16, 4096), (4096, 50257)):
            yield Case("other", "F.softmax(a, -1)", (shape,), dtype)
            row = shape[1:]
            yield Case("other", "F.layer_norm(a, b.shape, b, c)", (shape, row, row), dtype)
    yield Case("other", "xp.concat([a, b], 1)", (SQUARE, SQUARE))
    for shape, axis in (((LARGE,), 0), (SQUARE, 0), (SQUARE, 1)):
        yield Case("other", f"a.cumsum({axis})", (shape,))
    for shape in ((2**20,), (2**24,), (2**14, 2**10)):
        yield Case("other", "xp.sort(a)", (shape,), theirs="xp.sort(a, stable=True).values")


def matmul_cases() -> Iterator[Case]:
    for dtype in FLOATS:
        for m, k, n in (
            (1024,) * 3,
            (4096,) * 3,
            (8192,) * 3,
            (4096, 768, 3072),
            (1, 8192, 8192),
            (3001, 1777, 2503),
        ):
            yield Case("matmul", "a @ b", ((m, k), (k, n)), dtype)
        yield Case("matmul", "a @ b.T", ((4096, 4096), (4096, 4096)), dtype)
        yield Case("matmul", "a @ b.mT", ((96, 512, 64), (96, 512, 64)), dtype)
        shapes = (8192, 768), (768, 3072), (3072,)
        yield Case("linear", "F.linear(a, b, c)", shapes, dtype, "F.linear(a, b.T, c)")


def small_cases() -> Iterator[Case]:
    vectors, matrices = ((1000,), (1000,)), ((64, 64), (64, 64), (64,))
    for text in ("a + b", "a * 2.5", "xp.exp(a)", "a.sum()", "a.argmax()", "xp.where(mask, a, b)"):
        yield Case("small", text, vectors)
    for text in ("xp.concat([a, b])", "xp.tanh(a * b + 1.0).sum()", "a.cumsum(0)"):
        yield Case("small", text, vectors)
    for text in ("a @ b", "a + b.T", "a - c", "F.softmax(a, -1)", "F.layer_norm(a, (64,), c, c)"):
        yield Case("small", text, matrices)
    yield Case("small", "a @ b", ((8, 8), (8, 8)))


def seconds_on_the_gpu(run: Callable[[], Any], repeats: int = 8) -> float:
    """The events are on the default stream, which waits for oarlock's and is waited for by it."""
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    run()  # So that the GPU is busy while the others are queued.
    start.record()
    for _ in range(repeats):
        run()
    end.record()
    end.synchronize()
    return start.elapsed_time(end) / 1e3 / repeats


def seconds_for_each_call(run: Callable[[], Any], repeats: int = 2000) -> float:
    torch.cuda.synchronize()
    start = time.perf_counter()
    for _ in range(repeats):
        run()
    torch.cuda.synchronize()
    return (time.perf_counter() - start) / repeats


def copy_bandwidth() -> float:
    source = torch.rand(LARGE, device="cuda")
    target = torch.empty_like(source)
    seconds = min(seconds_on_the_gpu(lambda: target.copy_(source)) for _ in range(ROUNDS))
    return 2 * source.nbytes / seconds


def measure(case: Case) -> tuple[float, float, int]:
    """Return our time, PyTorch's, and the bytes that must be read and written."""
    inputs = {}
    for name, shape in zip("abc", case.shapes, strict=False):
        values = torch.rand(shape, device="cuda").mul_(0.9).add_(0.05)
        if case.dtype.startswith("int"):
            values.mul_(100)
        elif case.group in ("reduction", "matmul", "linear"):
            values.sub_(0.5)
        inputs[name] = values.to(getattr(torch, case.dtype))
    if "mask" in case.ours:
        inputs["mask"] = torch.rand(case.shapes[0], device="cuda") < 0.5
    shared = {name: ol.from_dlpack(value) for name, value in inputs.items()}
    ours = eval(f"lambda: {case.ours}", shared | {"xp": ol, "F": ol.nn.functional})
    theirs = eval(
        f"lambda: {case.theirs or case.ours}", inputs | {"xp": torch, "F": torch.nn.functional}
    )

    actual, expected = torch.from_dlpack(ours()), theirs()
    error = (actual.double() - expected.double()).norm() / expected.double().norm().clamp(min=1e-30)
    if actual.shape != expected.shape or not error <= (
        2e-2 if "16" in case.dtype + case.ours else 1e-4
    ):
        sys.exit(f"{case}: the result differs from PyTorch's by {error:.1e}")
    traffic = actual.nbytes + sum(item.nbytes for item in inputs.values())
    del actual, expected

    clock = seconds_for_each_call if case.group == "small" else seconds_on_the_gpu
    times = interleave(ROUNDS, {"ours": lambda: clock(ours), "theirs": lambda: clock(theirs)})
    return statistics.median(times["ours"]), statistics.median(times["theirs"]), traffic


def label_of(case: Case) -> str:
    shapes = " ".join("x".join(map(str, shape)) for shape in case.shapes[:2])
    return f"{case.group:11} {case.dtype:8} {case.ours:30} {shapes:25}"


def main() -> None:
    families = small_cases, elementwise_cases, reduction_cases, matmul_cases, other_cases
    cases = {label_of(case): case for family in families for case in family()}
    labels = select(cases, __doc__)
    ol.set_backend("cuda", fallback="error")
    bandwidth = copy_bandwidth()
    print(f"{torch.cuda.get_device_name()} copies {bandwidth / 1e9:.0f} GB/s.")
    print(f"PyTorch {torch.__version__}, oarlock {ol.__version__}.")
    print("Each line gives our time, PyTorch's over ours, and our share of the copy bandwidth.")
    groups: dict[str, list[tuple[float, float | None]]] = {}
    for label in labels:
        ours, theirs, traffic = measure(case := cases[label])
        share = None if case.group in ("small", "matmul", "linear") else traffic / ours / bandwidth
        groups.setdefault(f"{case.group} {case.dtype}", []).append((theirs / ours, share))
        print(
            f"{label} {ours * 1e6:9.1f} us {theirs / ours:5.2f}x",
            f"{share:4.0%}" if share else "",
            flush=True,
        )
    for name, results in groups.items():
        ratios, shares = zip(*results, strict=True)
        line = f"{name:21} {len(ratios):3} cases: {statistics.geometric_mean(ratios):.2f}x"
        line += f", lowest {min(ratios):.2f}x"
        if shares[0]:
            line += f"; bandwidth median {statistics.median(shares):.0%}, lowest {min(shares):.0%}"
            line += f", {sum(share >= 0.85 for share in shares)} at 85% or more"
        print(line)


if __name__ == "__main__":
    main()
