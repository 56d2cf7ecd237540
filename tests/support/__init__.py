"""Helpers that several test files share."""

import gc
import itertools
import math
import os
import resource
import subprocess
import sys
import textwrap
from pathlib import Path
from types import SimpleNamespace

import numpy as np

import oarlock as ol
from oarlock import introspect, plugin, static
from oarlock._kit.reference import comparable, results_in
from oarlock._kit.tolerance import relative_tolerance

ROOT = Path(__file__).parents[2]
# With this as its PYTHONPATH, a new process can import `tests`.
TESTS_PATH = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
# What to run when a file that follows from the declarations is out of date.
REFRESH = "python -m tests.refresh"
# Whether to run whole matrices, or the samples that keep CI short.
IS_FULL = bool(os.environ.get("OARLOCK_FULL_KIT"))
STRICT = ["-pedantic", "-Wall", "-Werror"]  # For C compilers.
DTYPES = introspect.find_op("clone").dtypes
KERNEL_OPS = [info for info in introspect.ops() if info.needs_kernel]


def call_for_all(info, sample):
    """Return the op's results as a list."""
    return results_in(info.function(*sample.args, **sample.kwargs))


def call_for_unique(info, sample):
    """Return the op's results, or their invariants where signs or order are arbitrary."""
    return comparable(info, sample, call_for_all(info, sample))


def assert_close(actual, expected, scale=1.0, context=""):
    """Compare two tensors. `scale` is the size of the terms that were summed, if above 1.

    The tolerance is relative, and for results of order 1 absolute too.
    """
    assert (actual.dtype, actual.shape) == (expected.dtype, expected.shape), context
    is_inexact = actual.dtype.kind in ("float", "complex")
    tolerance = relative_tolerance(actual.dtype) if is_inexact else None
    actual, expected = np.asarray(actual), np.asarray(expected)
    if actual.tobytes() == expected.tobytes():
        return
    if tolerance is None:
        np.testing.assert_array_equal(actual, expected, err_msg=context)
        return
    wide = np.complex128 if actual.dtype.kind == "c" else np.float64
    actual, expected = actual.astype(wide) / scale, expected.astype(wide) / scale
    np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=context)


def assert_values(tensor, expected, dtype=None):
    """Check shape, exact values (NaN equals NaN) and, if given, dtype."""
    assert isinstance(tensor, ol.Tensor)
    assert tensor.shape == np.shape(expected)
    np.testing.assert_array_equal(np.array(tensor.tolist()).reshape(tensor.shape), expected)
    assert dtype is None or tensor.dtype.name == dtype


_serial = itertools.count()


def new_backend(**options):
    """Register an empty backend with a name of its own. Kernels can be added afterwards."""
    made = []

    @plugin.hookimpl
    def oarlock_register(registry):
        made.append(registry.backend(f"test{next(_serial)}", **options))

    plugin.register(SimpleNamespace(oarlock_register=oarlock_register))
    return made[0]


def work_of(action):
    """Return the calls that `action` makes, and the elements of its copies, sums and fills."""
    counts = {"calls": 0, "elements": 0}

    def count_elements(*operands, shape=(), **_):
        parts = [x for item in operands for x in (item if isinstance(item, list) else [item])]
        counts["elements"] += max(math.prod(shape), sum(math.prod(x.shape) for x in parts))
        return "it only counts"

    def count_call(*_):
        counts["calls"] += 1

    counter = new_backend()
    for op in ("add", "clone", "concat", "full", "index_add"):
        counter.kernel(op, strided=True, decline=count_elements)(count_elements)
    with ol.use_backend(counter.name):
        action()
    sys.setprofile(count_call)
    try:
        action()
    finally:
        sys.setprofile(None)
    return counts


def interrupted_everywhere(action, most=None):
    """Run `action` again and again, with Ctrl-C at each point in turn, and yield after each run.

    The points are those at which CPython runs signal handlers: as a function starts, and after a
    call. With `most`, about that many are chosen, at even steps.
    """

    def count_until(last):
        count = 0

        def watch(frame, event, _):
            nonlocal count
            if event in ("call", "c_return") and frame.f_code is not count_until.__code__:
                count += 1
                if count == last:
                    raise KeyboardInterrupt

        gc.disable()  # A finalizer would swallow the interrupt.
        sys.setprofile(watch)
        try:
            action()
        except KeyboardInterrupt as error:
            return error  # It keeps the frames alive, as a prompt would.
        finally:
            sys.setprofile(None)
            gc.enable()
        return count

    count_until(None)
    yield
    total = count_until(None)
    yield
    for point in range(1, total + 1, max(total // (most or total), 1)):
        yield count_until(point)
    gc.collect()


def clean_environment(**variables):
    kept = {key: value for key, value in os.environ.items() if not key.startswith("OARLOCK_")}
    return kept | variables


def run_process(*arguments, **variables):
    return subprocess.run(
        [sys.executable, *map(str, arguments)],
        env=clean_environment(**variables),
        capture_output=True,
        text=True,
        timeout=None if IS_FULL else 900,
    )


def run_python(code, **variables):
    """Run a script in a new process, require that it succeeds, and return what it printed."""
    result = run_process("-c", "import oarlock as ol\n" + textwrap.dedent(code), **variables)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout.strip()


def build_library(source, library, *flags):
    subprocess.run(
        ["cc", "-std=c99", *STRICT, "-shared", "-fPIC", *flags, source, "-o", library], check=True
    )
    return library


def install_plugins(folder, **hook_bodies):
    """Make `folder`, once it is on PYTHONPATH, hold installed plugins with these hooks."""
    metadata = folder / "plugins-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: plugins\nVersion: 1\n")
    entries = "".join(f"{name} = {name}\n" for name in hook_bodies)
    (metadata / "entry_points.txt").write_text(f"[oarlock]\n{entries}")
    for name, body in hook_bodies.items():
        header = "from oarlock.plugin import hookimpl\n@hookimpl\ndef oarlock_register(registry):\n"
        (folder / f"{name}.py").write_text(header + textwrap.indent(body, "    "))


def run(*fetches, **feed):
    """Run the main program, and return its results as lists."""
    return [item.tolist() for item in static.Executor(ol.CPUPlace()).run(None, feed, fetches)]


def start():
    static.Executor().run(static.default_startup_program())


def leaf(data, dtype=None):
    return ol.to_tensor(data, dtype, stop_gradient=False)


def slopes(targets, *inputs):
    if ol.in_dynamic_mode():
        return ol.grad(targets, inputs, create_graph=True)
    return static.gradients(targets, inputs)


def cap_memory(more_bytes):
    """Let this process take only so much more memory. The cap cannot be had without /proc."""
    if (sizes := Path("/proc/self/statm")).exists():
        taken = int(sizes.read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + more_bytes, resource.RLIM_INFINITY))
