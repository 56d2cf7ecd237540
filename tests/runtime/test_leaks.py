"""Reference counts and memory stay flat over a million ops, errors among them."""

from tests.support import IS_FULL, run_python

ROUND = """
    import gc, resource, sys
    import numpy as np
    from oarlock import static

    x, scalar, array = ol.ones([3]), 12345.678, np.ones(3, "float32")
    w, index, far = ol.to_tensor(x, stop_gradient=False), ol.asarray([0, 2]), ol.asarray([9])
    traced = ol.jit.to_static(lambda x, index: ol.concat([x * scalar + w.detach(), x])[index])
    with static.program_guard(program := static.Program()):
        result = ol.take(static.data("x", [-1]) * 2 + 1, index)
    executor = static.Executor()
    failing = [
        lambda: ol.where(x[:2] > 0, x, scalar),
        lambda: ol.take(x, far),
        lambda: index // 0,
        lambda: index + 2**70,
        lambda: ol.sum(x, axis="first"),
        lambda: x[7],
        lambda: ol.asarray([[scalar], []]),
        lambda: traced(x, index + 9),
        lambda: executor.run(program, {"x": array[:1]}, [result]),
    ]

    def work():  # Over a hundred ops.
        for _ in range(12):
            ol.concat([x * scalar, x[1:]]).astype(ol.float64).reshape([-1, 1]).sum(axis=0)
        x[0] = scalar
        np.from_dlpack(x), ol.from_dlpack(array), x.__dlpack__(), memoryview(x), x.tolist()
        with ol.use_backend("numpy_ref"):
            (x + array).numpy()
        (w * x).tanh()[index].sum().backward()
        traced(x, index), executor.run(program, {"x": array}, [result]), ol.linalg.qr(x[None])
        for call in failing:
            try:
                call()
            except (ValueError, IndexError, TypeError, ArithmeticError):
                continue
            raise AssertionError(failing.index(call))

    def measure(rounds):
        for _ in range(rounds):
            work()
        gc.collect()
        watched = (x, w, index, scalar, array, ol.float32, ol.Tensor, ol.add, x.place, x.shape)
        pages = int(open("/proc/self/statm").read().split()[1])
        sizes = sys.getallocatedblocks(), sys.getrefcount(None), pages * resource.getpagesize()
        return list(map(sys.getrefcount, watched)), *sizes
"""


def test_nothing_leaks():
    rounds = 100_000 if IS_FULL else 10_000
    code = f"""{ROUND}
    before, after = measure(500), measure({rounds})
    print(before[0] == after[0], *(late - early for early, late in zip(before[1:], after[1:])))
    """
    counts_hold, blocks, nones, memory = run_python(code).split()
    assert counts_hold == "True"
    # One leak in each round would be 10,000 blocks, or 320 kB.
    assert (int(blocks) < 1000, abs(int(nones)) < 1000, int(memory) < 250_000) == (True,) * 3
