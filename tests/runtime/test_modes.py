"""Modes belong to a thread, a task or a generator, and Ctrl-C leaves none stuck."""

import asyncio
import threading
from contextlib import ExitStack

import numpy as np
import pytest

import oarlock as ol
from oarlock import jit, nn, static
from oarlock._base import grad_mode, modes, places
from oarlock._dispatch.choice import dispatch_state
from oarlock._recording.builder import Builder
from tests.support import interrupted_everywhere, leaf

pytestmark = pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")

SCOPE = static.Scope()
# Each block, and whether it is in force.
BLOCKS = {
    "no_grad": (ol.no_grad, lambda: (leaf([1.0]) * 2).stop_gradient),
    "use_backend": (lambda: ol.use_backend("numpy_ref"), lambda: ol.get_backend() == "numpy_ref"),
    "scope_guard": (lambda: static.scope_guard(SCOPE), lambda: static.global_scope() is SCOPE),
    "profile": (ol.profile, lambda: bool(dispatch_state.get().profiles)),
}
each_block = pytest.mark.parametrize(("block", "is_on"), BLOCKS.values(), ids=BLOCKS)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join(60)
    return results[0]


@each_block
def test_threads_and_tasks_may_share_one_block(block, is_on):
    shared, entered, left = block(), threading.Event(), threading.Event()
    seen = []

    def outlast():
        with shared:
            entered.set()
            left.wait(60)
            seen.append(is_on())
        seen.append(is_on())

    with shared:
        (thread := threading.Thread(target=outlast)).start()
        entered.wait(60)
    seen.append(is_on())
    left.set()
    thread.join(60)
    assert seen == [False, True, False]

    async def work(turns):
        with shared:
            for _ in range(turns):
                await asyncio.sleep(0)
            within = is_on()
        return within, is_on()

    async def main():
        return await asyncio.gather(work(1), work(3), work(2))

    assert asyncio.run(main()) == [(True, False)] * 3


@each_block
def test_a_decorator_holds_within_every_kind_of_function_and_nowhere_else(block, is_on):
    endings = []

    @block()
    def generate():
        yield is_on()
        yield is_on()

    @block()
    async def wait():
        await asyncio.sleep(0)
        return is_on()

    @block()
    async def stream():
        try:
            sent = yield is_on()
            await asyncio.sleep(0)
            try:
                yield sent, is_on()
            except KeyError:
                yield "caught", is_on()
        finally:
            await asyncio.sleep(0)
            endings.append(is_on())

    async def main():
        assert await wait()
        items = stream()
        assert (await anext(items), is_on()) == (True, False)
        assert await asyncio.ensure_future(items.asend(5)) == (5, True)  # In another task.
        assert await items.athrow(KeyError()) == ("caught", True)
        await items.aclose()
        assert not is_on()
        await anext(unfinished)  # The loop closes it.

    assert (block()(is_on)(), is_on()) == (True, False)
    assert [(item, is_on()) for item in generate()] == [(True, False)] * 2
    unfinished = stream()
    asyncio.run(main())
    assert endings == [True, True]


def test_a_decorated_generator_keeps_the_blocks_around_its_yields():
    @ol.no_grad()
    def generate():
        with ol.use_backend("numpy_ref"):
            yield ol.get_backend()
            yield ol.get_backend()
        yield ol.get_backend()

    usual = ol.get_backend()
    assert [(item, ol.get_backend()) for item in generate()] == [
        ("numpy_ref", usual),
        ("numpy_ref", usual),
        (usual, usual),
    ]


@each_block
def test_a_block_that_a_generator_ends_late_does_not_stick(block, is_on):
    def generate():
        with block():
            yield

    with block():
        next(items := generate())
    items.close()
    assert not is_on()

    async def stream():
        with block():
            yield

    async def main():
        async for _ in stream():
            break
        for _ in range(3):  # The loop closes it, in a task of its own.
            await asyncio.sleep(0)
        return is_on()

    assert not asyncio.run(main())


def every_mode():
    variables = modes.trace, modes.runs_eagerly, grad_mode.enabled, places.scoped_place
    return (
        [item.get() for item in (*variables, dispatch_state)],
        static.global_scope(),
        static.default_main_program(),
        static.default_startup_program(),
        type(ol.ones([1])),
    )


@pytest.fixture(scope="module")
def actions(tmp_path_factory):
    prefix, x = tmp_path_factory.mktemp("modes") / "model", ol.ones([1, 2])
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.program_guard(main, startup):
        feed = static.data("x", [1, 2])
        loss = nn.Linear(2, 1)(feed).sum()
        executor.run(startup)
        static.save_inference_model(prefix, feed, loss)
        ol.optimizer.Adam().minimize(loss)
    executor.run(startup)
    layer = nn.Linear(2, 1)
    optimizer, traced = ol.optimizer.Adam(parameters=layer.parameters()), jit.to_static(layer)
    jit.save(layer, f"{prefix}-layer", [static.InputSpec([1, 2])])

    def blocks():
        building = static.program_guard(static.Program())
        with ol.no_grad(), ol.use_backend("numpy_ref"), ol.profile(), building, modes.eagerly():
            static.scope_guard(SCOPE)(ol.get_backend)()

    def train():
        layer(x).sum().backward()
        optimizer.step()

    return {
        "blocks": blocks,
        "run": lambda: executor.run(main, {"x": np.ones((1, 2), "float32")}, [loss]),
        "train": train,
        "call": lambda: traced(x),
        "trace": lambda: jit.to_static(lambda y: y + 1)(x),
        "load": lambda: static.load_inference_model(prefix, executor),
        "load layer": lambda: jit.load(f"{prefix}-layer")(x),
        "minimize": lambda: ol.optimizer.SGD().minimize(loss, startup),
    }


@pytest.mark.filterwarnings("ignore::ResourceWarning")
@pytest.mark.parametrize("name", ["blocks", "run", "train", "call", "trace", "load"])
def test_ctrl_c_leaves_no_mode_stuck(actions, name):
    before = every_mode()
    for _ in interrupted_everywhere(actions[name], 100 if name in ("trace", "load") else None):
        assert every_mode() == before
    with static.program_guard(static.Program()):
        assert isinstance(ol.ones([1]), static.Variable)


def test_ctrl_c_leaves_no_branch_open():
    with static.program_guard(static.Program()):
        x = static.data("x", [1])
        is_positive = x > 0
        for _ in interrupted_everywhere(lambda: static.nn.cond(is_positive, lambda: x, lambda: x)):
            assert len(x._builder.open_blocks) == 1


@pytest.mark.parametrize("name", ["run", "trace", "load", "load layer", "minimize"])
def test_other_threads_stay_eager(actions, name, monkeypatch):
    seen = set()

    def watched(method):
        def look(*arguments, **named):
            seen.add(in_thread(lambda: (type(ol.ones([1])), grad_mode.enabled.get())))
            return method(*arguments, **named)

        return look

    monkeypatch.setattr(Builder, "add", watched(Builder.add))
    monkeypatch.setattr(static.Scope, "_find", watched(static.Scope._find))
    actions[name]()
    assert seen == {(ol.Tensor, True)}


def test_blocks_work_in_an_exit_stack():
    with ExitStack() as stack:
        recording = stack.enter_context(ol.profile())
        ol.ones([2]) + 1
    ol.ones([2]) + 1
    assert {row.op: row.calls for row in recording.rows}["add"] == 1
