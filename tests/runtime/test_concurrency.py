"""Python threads, child processes, Ctrl-C and exit. CI also runs these under ThreadSanitizer."""

import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oarlock as ol
from oarlock import static
from oarlock.nn import functional as F
from tests.support import leaf, new_backend, run_process, run_python


@pytest.fixture(autouse=True)
def frequent_switches():
    before = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(before)


def in_threads(work, count):
    with ThreadPoolExecutor(6) as pool:
        return list(pool.map(work, range(count)))


def test_many_threads_share_the_pool():
    def work(value):
        x = ol.full([300, 300], value, "float64")
        return {(x @ x + x).sum().item() for _ in range(5)}

    assert in_threads(work, 12) == [{90_000 * (300 * n * n + n)} for n in range(12)]


def test_the_pool_changes_size_while_it_works(threads):
    def work(number):
        threads(1 + number % 4)
        return ol.sort(ol.arange(200_000, 0, -1)).sum().item()

    assert set(in_threads(work, 24)) == {100_000 * 200_001}


def test_one_executor_serves_many_threads():
    weight = ol.full([200, 200], 0.5)
    with static.program_guard(program := static.Program()):
        x = static.data("x", [-1, 200])
        x.stop_gradient = False
        y = F.relu(x @ weight + 1).mean()
        (slope,) = static.gradients(y, x)
    executor = static.Executor()

    def work(number):
        rows = 100 << number % 3
        feed = {"x": np.full((rows, 200), number, "float32")}
        value, *others = executor.run(program, feed, [y, slope][: 1 + number % 2])
        assert value == pytest.approx(100 * number + 1)
        for gradient in others:
            np.testing.assert_allclose(gradient, 0.5 / rows, rtol=1e-4)

    in_threads(work, 48)


def test_backward_passes_add_up():
    weight = leaf(np.ones(50_000, "float32"))
    in_threads(lambda number: (weight * weight * number).sum().backward(), 60)
    assert set(weight.grad.tolist()) == {2 * sum(range(60))}


def test_modes_and_choices_are_per_thread():
    barrier = threading.Barrier(2, timeout=60)

    def work(number):
        x = leaf(3.0)
        with ol.no_grad() if number else ol.use_backend("numpy_ref"):
            barrier.wait()
            y, name = x * x, ol.get_backend()
            barrier.wait()
        return name, None if y.stop_gradient else ol.grad(y, x)[0].item()

    assert in_threads(work, 2) == [("numpy_ref", 6), ("cpu_cpp", None)]


def test_draws_in_threads_are_all_different():
    assert len(set(in_threads(lambda _: ol.rand([], "float64").item(), 300))) == 300


def test_kernels_are_registered_during_dispatch():
    backend = new_backend(place="cpu")
    names = "exp sin cos tanh sqrt log abs negative square floor ceil sign".split()
    x = ol.full([40_000], 2.0)
    traced = ol.jit.to_static(lambda x: [getattr(ol, name)(x) for name in names])
    wanted = [item[0].item() for item in traced(x)]

    def work(number):
        with ol.use_backend(backend.name):
            if number % 4 == 0:
                name = names[number // 4]
                backend.kernel(name, dtypes=["float32"])(lambda x: getattr(np, name)(x))
            results = traced(x) if number % 2 else traced.__wrapped__(x)
        assert [item[-1].item() for item in results] == pytest.approx(wanted)

    in_threads(work, 4 * len(names))
    with ol.use_backend(backend.name), ol.profile() as profile:
        traced(x)
    assert {row.backend for row in profile.rows} == {backend.name}


def test_a_kernel_registers_another():
    backend = new_backend(place="cpu")

    @backend.kernel("negative", dtypes=["float32"])
    def negative(x):
        backend.kernel("abs", dtypes=["float32"])(lambda x: x * 0 + 7)
        return -x

    with ol.use_backend(backend.name):
        assert abs(ol.ones(())).item() == 1
        assert abs(-ol.ones(())).item() == 7


def test_the_pool_is_rebuilt_in_a_forked_process():
    code = """
        import os
        x = ol.ones(10**6)
        assert x.sum() == 10**6
        if os.fork() == 0:
            print(int(x.sum()), len(os.listdir("/proc/self/task")), flush=True)
            os._exit(0)
        os.wait()
    """
    assert run_python(code, OARLOCK_NUM_THREADS="3") == "1000000 3"


CHILDREN = """
import multiprocessing, sys, threading, warnings
import oarlock as ol

weight = ol.to_tensor(ol.ones([300, 300]), stop_gradient=False)
product = ol.jit.to_static(lambda x: x @ weight)

def work(x):
    (weight * 1).sum().backward()
    with ol.no_grad():
        return product(x).sum()

def keep_busy():
    while True:
        work(ol.ones([300, 300]))

if __name__ == "__main__":
    warnings.simplefilter("ignore", DeprecationWarning)  # Of forking beside threads.
    work(ol.ones([300, 300]))
    threading.Thread(target=keep_busy, daemon=True).start()
    with multiprocessing.get_context(sys.argv[1]).Pool(2, maxtasksperchild=1) as pool:
        inputs = [ol.ones([100, 300])] * int(sys.argv[2])
        print(*{int(total) for total in pool.map_async(work, inputs, 1).get(120)})
"""


@pytest.mark.parametrize(("method", "count"), [("fork", 30), ("spawn", 2)])
def test_a_child_process_starts_while_another_thread_works(tmp_path, method, count):
    (script := tmp_path / "script.py").write_text(CHILDREN)
    result = run_process(script, method, count)
    assert (result.returncode, result.stdout) == (0, "9000000\n"), result.stderr


@pytest.mark.parametrize(
    "body",
    [
        "static.nn.while_loop(lambda x: (x == x).all(), lambda x: x @ x * 0, [x])[0]",
        "functools.reduce(lambda y, _: y @ x, range(3000), x)",
    ],
)
def test_ctrl_c_ends_a_plan_and_leaves_the_process_usable(body):
    code = f"""
        import functools, signal
        from oarlock import static
        with static.program_guard(program := static.Program()):
            x = static.data("x", [-1, -1])
            result, other = {body}, x + 1
        run = static.Executor().run
        if "reduce" in {body!r}:
            run(program, {{"x": ol.eye(1)}}, [result])  # So that the signal finds it planned.
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        signal.setitimer(signal.ITIMER_REAL, 0.3)
        try:
            with ol.profile() as profile:
                run(program, {{"x": ol.eye(800)}}, [result])
        except KeyboardInterrupt:
            print(sum(row.calls for row in profile.rows) < 2000, ol.in_dynamic_mode())
        print(run(program, {{"x": ol.eye(1)}}, [other])[0].item())
    """
    assert run_python(code).split() == ["True", "True", "2.0"]


@pytest.mark.parametrize("name", ["cpu_cpp", "numpy_ref"])
def test_the_process_exits_with_work_and_exports_alive(name):
    code = """
        import numpy, threading, time
        x = ol.ones([500, 500])
        traced = ol.jit.to_static(lambda y: y @ x + 1)
        cycle = [x.__dlpack__(), numpy.from_dlpack(x + 1), numpy.asarray(x + 2), memoryview(x + 3)]
        cycle += [cycle, ol.from_dlpack(numpy.ones(3)), ol.to_tensor(1.0, stop_gradient=False) * 2]
        def work(function):
            while True:
                function(x)
        for function in (ol.exp, traced, traced):
            threading.Thread(target=work, args=[function], daemon=True).start()
        time.sleep(0.3)
        print("done")
    """
    assert run_python(code, OARLOCK_BACKEND=name) == "done"
