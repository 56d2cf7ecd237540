"""Time what plugins cost on a small op: a C kernel, a Python kernel, and plugins that lie unused.

The C kernel is that of `oarlock new-backend --lang c`, so this needs a C compiler.
"""

import os
import subprocess
import sys
import tempfile
import timeit
from collections.abc import Callable
from pathlib import Path

import numpy as np
from harness import fastest, select

import oarlock as ol
from oarlock import plugin

LENGTH, CALLS, ROUNDS = 16, 10_000, 100
UNUSED_PLUGIN = """
from oarlock.plugin import hookimpl

@hookimpl
def oarlock_register(registry):
    registry.backend(__name__).kernel("add")(lambda x, y: x + y)
"""


def best_nanoseconds(**timers: Callable[[], float]) -> list[float]:
    return [seconds / CALLS * 1e9 for seconds in fastest(ROUNDS, timers).values()]


def adding_on(backend: str | None) -> Callable[[], float]:
    timer = timeit.Timer("x + y", globals={"x": ol.ones([LENGTH]), "y": ol.ones([LENGTH])})

    def one_round() -> float:
        with ol.use_backend(backend, fallback="error"):
            return timer.timeit(CALLS)

    return one_round


def time_c_kernel(folder: Path) -> None:
    command = [sys.executable, "-m", "oarlock_cli", "new-backend", "in_c", "--lang", "c"]
    subprocess.run(command, cwd=folder, check=True, stdout=subprocess.DEVNULL)
    source, library = folder / "in_c/src/kernels.c", folder / "in_c.so"
    subprocess.run(["cc", "-O3", "-shared", "-fPIC", source, "-o", library], check=True)
    plugin.registry.backend("in_c").load_library(library)
    ours, built_in = best_nanoseconds(ours=adding_on("in_c"), built_in=adding_on("cpu_cpp"))
    print(f"C kernel: {ours:.0f} ns, built-in {built_in:.0f} ns, {ours / built_in - 1:+.1%}")


def time_python_kernel() -> None:
    add = plugin.registry.backend("in_python").kernel("add")(lambda x, y: x + y)
    arrays = {name: np.ones(LENGTH, np.float32) for name in "xy"}
    alone = timeit.Timer("add(x, y)", globals={"add": add, **arrays})
    ours, own = best_nanoseconds(ours=adding_on("in_python"), own=lambda: alone.timeit(CALLS))
    print(f"Python kernel: {ours:.0f} ns, its own time {own:.0f} ns, {ours - own:+.0f} ns")


def time_unused_plugins(folder: Path) -> None:
    names = [f"unused{number}" for number in range(10)]
    metadata = folder / "unused-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: unused\nVersion: 1\n")
    entries = "".join(f"{name} = {name}\n" for name in names)
    (metadata / "entry_points.txt").write_text(f"[oarlock]\n{entries}")
    for name in names:
        (folder / f"{name}.py").write_text(UNUSED_PLUGIN)

    def in_new_process(**variables: str) -> tuple[float, ...]:
        command = [sys.executable, __file__, "--child"]
        return tuple(
            map(float, subprocess.check_output(command, env=os.environ | variables).split())
        )

    runs = [(*in_new_process(PYTHONPATH=str(folder)), *in_new_process()) for _ in range(5)]
    ours, more, without, fewer = map(min, zip(*runs, strict=True))
    print(
        f"{more - fewer:.0f} unused plugins: {ours:.0f} ns, without them {without:.0f} ns, "
        f"{ours / without - 1:+.1%}"
    )


def main() -> None:
    if sys.argv[1:] == ["--child"]:
        from oarlock import introspect

        print(*best_nanoseconds(default=adding_on(None)), len(introspect.backends()))
        return
    with tempfile.TemporaryDirectory() as folder:
        cases = {
            "C kernel": lambda: time_c_kernel(Path(folder)),
            "Python kernel": time_python_kernel,
            "unused plugins": lambda: time_unused_plugins(Path(folder)),
        }
        chosen = select(cases, __doc__)
        print(f"x + y on {LENGTH} float32")
        for case in chosen:
            cases[case]()


if __name__ == "__main__":
    main()
