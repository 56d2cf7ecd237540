"""Past each limit of docs/limits.md comes a refusal, under a cap on memory and processor time."""

import textwrap

import pytest

import oarlock as ol
from tests.support import IS_FULL, run_python

CAPS = """
import resource
from oarlock import static
ol.ones(10**6).sum()
used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
resource.setrlimit(resource.RLIMIT_AS, (used + {megabytes} * 2**20,) * 2)
resource.setrlimit(resource.RLIMIT_CPU, ({seconds}, {seconds}))
def outcome(function):
    try:
        function()
    except Exception as error:
        return f"{{type(error).__name__}}: {{str(error).splitlines()[0]}}"
    return "no error"
"""


def run_capped(code, megabytes=1000, seconds=60, **variables):
    code = CAPS.format(megabytes=megabytes, seconds=seconds) + textwrap.dedent(code)
    return run_python(code, OPENBLAS_NUM_THREADS="1", OARLOCK_NUM_THREADS="2", **variables)


TOO_MANY_AXES = """
    ol.ones([1] * 65); ol.ones([1] * 64)[None]; ol.ones([1] * 64).unsqueeze(0)
    ol.asarray(nested(65))
    ol.stack([ol.ones([1] * 64)]); ol.take(ol.ones([1] * 40), ol.zeros([1] * 40, "int64"), axis=0)
    ol.asarray(nested(100_000)); ol.asarray(cyclic); ol.ones(range(10**12))
"""
TOO_LARGE = """
    ol.empty((2**40, 2**40)); ol.broadcast_to(one, (2**40, 2**40)); ol.arange(2**62); ol.eye(2**40)
    long[:, None] + long; ol.concat([ol.broadcast_to(one, (2**60,))] * 8); ol.tile(long, (2**40,))
    ol.repeat(long, 2**40); long[:, None] @ long[None]; ol.linspace(0, 1, 2**62); ol.rand([2**62])
"""
NO_MEMORY = """
    ol.ones(2**32); long + 1; long.clone(); ol.sort(long); ol.arange(2**32); ol.randn([2**32])
    ol.concat([long, long]); long.astype("int8"); long.numpy(); long.tolist(); ol.cumsum(long)
    ol.ones([2**17, 1]) @ ol.ones([1, 2**17]); ol.jit.to_static(lambda x: x * 2 + 1)(long)
    ol.sort(ol.empty(2 * 10**8)); ol.asarray(range(2**40)); [ol.empty(10**7) for _ in range(1000)]
"""


@pytest.mark.parametrize("name", ["cpu_cpp", "numpy_ref"])
@pytest.mark.parametrize(
    ("calls", "error"),
    [(TOO_MANY_AXES, "ValueError"), (TOO_LARGE, "ValueError"), (NO_MEMORY, "MemoryError")],
    ids=["rank", "size", "memory"],
)
def test_tensors_past_a_limit_are_refused_and_work_goes_on(calls, error, name):
    calls = [call.strip() for line in calls.strip().splitlines() for call in line.split(";")]
    code = f"""
        import functools
        nested = lambda depth: functools.reduce(lambda inner, _: [inner], range(depth), 1)
        cyclic = []
        cyclic.append(cyclic)
        one = ol.ones(())
        long = ol.broadcast_to(one, (2**40,))
        for call in {calls!r}:
            try:
                eval(call)
            except {error}:
                assert ol.ones(10**6).sum() == 10**6
            except Exception as error:
                print(call, repr(error))
            else:
                print(call, "gave a result")
        print("done")
    """
    assert run_capped(code, OARLOCK_BACKEND=name) == "done"


def test_nesting_is_limited():
    code = """
        def nested(depth):
            def branch(x, depth):
                if depth == 0:
                    return x + 1
                if depth % 2:
                    return static.nn.cond(x < 5, lambda: branch(x, depth - 1), lambda: x)
                return static.nn.while_loop(lambda y: y < 1, lambda y: branch(y, depth - 1), [x])[0]
            return ol.jit.to_static(branch)(ol.zeros(()), depth).item()
        print(outcome(lambda: nested(51)), nested(50), sep="\\n")
    """
    assert run_capped(code).splitlines() == [
        "ValueError: branches and loops may be nested 50 deep at most",
        "1.0",
    ]


def test_the_size_of_a_program_is_limited():
    # Reaching the real limit takes a minute, which is left to the full run.
    limit = 1_000_000 if IS_FULL else 5000
    code = f"""
        from oarlock._recording import builder
        print(builder.MOST_NODES)
        builder.MOST_NODES = {limit}
        def endless(x):
            while True:
                x = x + 1
        print(outcome(lambda: ol.jit.to_static(endless)(ol.ones(()))), ol.in_dynamic_mode())
    """
    stated, refusal = run_capped(code, megabytes=3000, seconds=400).splitlines()
    assert stated == "1000000"
    assert refusal.startswith(f"ValueError: add: a program may have {limit:,} ops at most")
    assert refusal.endswith("True")


@pytest.mark.parametrize(
    "step",
    [
        "x = ol.tanh(x * w + 1)",
        "x = ol.nn.functional.relu(x @ w) + x",
        "x = x * 1; x += w; x[0] = 1",
        "x = static.nn.cond(x[0, 0] > 0, lambda: x + w, lambda: x)",
    ],
)
def test_ten_times_the_ops_cost_ten_times_the_work_and_memory(step):
    """Work is counted in Python's calls, which a busy machine does not change."""
    code = f"""
        import cProfile, pstats, tracemalloc
        w = ol.ones([2, 2])
        def cost(count):
            scope = {{"ol": ol, "static": static, "w": w}}
            def function(x):
                scope["x"] = x
                for _ in range(count):
                    exec({step!r}, scope)
                return scope["x"]
            tracemalloc.start()
            with cProfile.Profile() as profile:
                ol.jit.to_static(function)(w + 1)
            peak = tracemalloc.get_traced_memory()[1]
            tracemalloc.stop()
            return pstats.Stats(profile).total_calls, peak
        cost(1)
        print(*(large / small for small, large in zip(cost(10), cost(100))))
    """
    assert all(float(ratio) < 12 for ratio in run_capped(code).split())


def test_shared_lists_that_no_memory_holds_are_refused_at_once():
    shared = [1.0]
    for _ in range(55):
        shared = [shared, shared]
    with pytest.raises(MemoryError):
        ol.asarray(shared)
    with pytest.raises(ValueError, match="too large"):
        ol.asarray([shared] * 1000)
