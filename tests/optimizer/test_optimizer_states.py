"""An optimizer's state through unused branches, failures, checkpoints and copies."""

import copy
import random
from collections import defaultdict, deque
from contextlib import nullcontext

import numpy as np
import pytest

import oarlock as ol
from oarlock import nn, static
from oarlock._base.nested import mapped
from oarlock.optimizer import SGD, Adam, AdamW, Momentum, lr
from tests.support import interrupted_everywhere, leaf, new_backend

RULES = {
    "sgd": lambda p=None: SGD(0.1, p, 0.2),
    "momentum": lambda p=None: Momentum(0.1, 0.8, p, weight_decay=0.2),
    "nesterov": lambda p=None: Momentum(0.1, 0.8, p, True),
    "adam": lambda p=None: Adam(0.1, parameters=p, grad_clip=nn.ClipGradByGlobalNorm(0.5)),
    "adamw": lambda p=None: AdamW(0.1, parameters=p, weight_decay=0.3),
}


def plain(state):
    return mapped(state, ol.Tensor, ol.Tensor.tolist)


class Model(nn.Layer):
    """`passes` says how often it uses the loop's weight, and whether it uses the branch's."""

    def __init__(self, sparse=False):
        super().__init__()
        start = nn.initializer.Constant(0.5)
        self.table = nn.Embedding(3, 2, sparse=sparse, weight_attr=start)
        self.branch, self.loop = (
            self.create_parameter([2], default_initializer=start) for _ in "ab"
        )

    def forward(self, passes):
        x = self.table(ol.to_tensor([0, 2])).sum(0)
        x = static.nn.cond(passes > 0, lambda: x * self.branch, lambda: x)
        _, x = static.nn.while_loop(
            lambda i, _: i < passes, lambda i, y: (i + 1, y * self.loop), [passes * 0, x]
        )
        return x.square().sum()


class Run:
    def __init__(self, rule, is_static, sparse=False):
        self.program, startup, self.scope = static.Program(), static.Program(), static.Scope()
        self.is_static = is_static
        with static.program_guard(self.program, startup) if is_static else nullcontext():
            self.model = Model(sparse)
            self.optimizer = RULES[rule](self.model.parameters())
            if is_static:
                self.optimizer.minimize(self.model(static.data("passes", [], "int64")))
        with static.scope_guard(self.scope):
            static.Executor().run(startup)

    def prepared(self, passes):
        """Return the function that makes the next step."""
        if self.is_static:
            run = static.scope_guard(self.scope)(static.Executor().run)
            return lambda: run(self.program, {"passes": passes})
        self.optimizer.clear_grad()
        self.model(ol.asarray(passes)).backward()
        return self.optimizer.step

    def parts(self):
        """Return each parameter's value and state."""
        with static.scope_guard(self.scope):
            states = self.optimizer.state_dict()["parameters"].values()
            return plain(list(zip(self.model.state_dict().values(), states, strict=True)))


@pytest.mark.parametrize("rule", RULES)
def test_a_program_skips_the_parameters_that_a_run_did_not_use(rule):
    eager, recorded = Run(rule, False), Run(rule, True)
    for passes in (0, 2, 0, 0, 1):
        eager.prepared(passes)()
        recorded.prepared(passes)()
        assert recorded.parts() == eager.parts()
    assert sorted(state["step"] for _, state in recorded.parts()) == [2, 2, 5]


def assert_all_or_none(found, before, after):
    for part, *choices in zip(found, before, after, strict=True):
        assert part in choices


@pytest.mark.parametrize("is_static", [False, True])
@pytest.mark.parametrize("sparse", [False, True])
@pytest.mark.parametrize("rule", RULES)
def test_a_kernel_that_raises_changes_all_of_a_parameters_state_or_none(rule, sparse, is_static):
    plugin, countdown = new_backend(), [0]
    for name in ("scaled_add", "adam_step", "index_copy"):

        @plugin.kernel(name)
        def kernel(*operands, name=name, **attributes):
            countdown[0] -= 1
            if countdown[0] == 0:
                raise OSError("the device is gone")
            with ol.use_backend("cpu_cpp"):
                x, *others = map(ol.asarray, operands)
                if name == "index_copy":
                    return ol.index_copy(x, others[0], attributes["axis"], others[1]).numpy()
                return ol.introspect.find_op(name).function(x, *others, **attributes).numpy()

    def second_step(failing_call):
        run = Run(rule, is_static, sparse)
        run.prepared(1)()
        before, step, countdown[0] = run.parts(), run.prepared(1), failing_call
        with ol.use_backend(plugin.name), pytest.raises(OSError) if failing_call else nullcontext():
            step()
        return before, run.parts()

    before, after = second_step(0)
    calls = -countdown[0]
    assert calls >= 3
    for failing_call in range(1, calls + 1):
        assert_all_or_none(second_step(failing_call)[1], before, after)


@pytest.mark.parametrize(("is_static", "sparse"), [(False, False), (False, True), (True, False)])
@pytest.mark.parametrize("rule", ["nesterov", "adamw"])
def test_ctrl_c_changes_all_of_a_parameters_state_or_none(rule, is_static, sparse):
    run = Run(rule, is_static, sparse)
    run.prepared(1)()
    step, before = run.prepared(1), run.parts()
    with static.scope_guard(run.scope):
        saved = copy.deepcopy((run.model.state_dict(), run.optimizer.state_dict()))
        step()
        after = run.parts()
        for _ in interrupted_everywhere(step, 100):
            if run.parts() != before:
                if run.parts()[0][1]["step"] < 3:
                    assert_all_or_none(run.parts(), before, after)
                run.model.set_state_dict(saved[0])
                run.optimizer.set_state_dict(saved[1])


class Halving(lr.LRScheduler):
    def get_lr(self):
        return self.last_lr / 2 if self.last_epoch else self.base_lr


class Drift:
    def __init__(self):
        self.level = 1.0

    def __call__(self, epoch):
        self.level *= 0.9
        return self.level


class Restless(lr.LRScheduler):
    """It keeps something of every kind, and a model, which is not its state."""

    def __init__(self):
        self.recent, self.seen = deque([1.0], maxlen=2), defaultdict(int)
        self.parts = {"inner": [Halving(1.0)], "model": nn.Linear(1, 1)}
        self.draws = random.Random(1), np.random.default_rng(1), np.random.RandomState(1)
        self.sums = [np.zeros(2), np.float32(1), ol.zeros([2])]
        super().__init__(0.5)
        self.parts["inner"][0].holder = self

    def get_lr(self):
        self.base_lr *= 0.9
        self.seen[self.last_epoch % 2] += 1
        self.parts["inner"][0].step()
        self.sums = [item + 0.1 for item in self.sums]
        self.recent.append(sum(item.random() for item in self.draws))
        terms = [self.base_lr, self.parts["inner"][0](), *self.recent, *self.seen.values()]
        return sum(terms) + sum(float(item.sum()) for item in self.sums)


SCHEDULES = {
    "warm-up": lambda: lr.LinearWarmup(Halving(0.5), 2, 0, 0.5),
    "nested": lambda: lr.LinearWarmup(lr.LinearWarmup(Halving(0.5), 1, 0, 0.5), 1, 0, 0.5),
    "nested function": lambda: lr.LinearWarmup(lr.LambdaDecay(0.5, Drift()), 2, 0, 0.5),
    "function with state": lambda: lr.LambdaDecay(0.5, Drift()),
    "method": lambda: lr.LambdaDecay(0.5, Drift().__call__),
    "subclass": Restless,
}


def rates(schedule, count):
    return [(schedule.step(), schedule())[1] for _ in range(count)]


@pytest.mark.parametrize("steps", [0, 4])
@pytest.mark.parametrize("name", SCHEDULES)
def test_a_schedule_resumes_as_if_unbroken(name, steps, tmp_path):
    first, second = SCHEDULES[name](), SCHEDULES[name]()
    rates(first, steps)
    state = SGD(first, [leaf([1.0])]).state_dict()
    expected = rates(first, 5)
    ol.save(state, tmp_path / "state")
    for schedule in (second, first):  # A new one, and one that has gone further.
        SGD(schedule, [leaf([1.0])]).set_state_dict(ol.load(tmp_path / "state"))
        assert rates(schedule, 5) == expected


@pytest.mark.parametrize("name", SCHEDULES)
def test_a_copy_of_a_schedule_goes_its_own_way(name):
    schedule, expected = SCHEDULES[name](), rates(SCHEDULES[name](), 8)[3:]
    rates(schedule, 3)
    assert rates(copy.copy(schedule), 5) == expected
    assert rates(schedule, 5) == expected


def test_a_state_with_only_the_epoch_and_the_rate_loads_and_arguments_still_count():
    for make in SCHEDULES.values():
        (schedule := make()).set_state_dict({"last_epoch": 7, "last_lr": 0.25})
        assert (schedule.last_epoch, schedule()) == (7, 0.25)
    slower = lr.ExponentialDecay(1, 0.5)
    slower.set_state_dict(lr.ExponentialDecay(1, 0.1).state_dict())
    assert rates(slower, 1) == [0.5]


def test_an_optimizers_state_of_the_first_release_loads():
    optimizer = Momentum(SCHEDULES["warm-up"](), 0.5, [weight := leaf([1.0])])
    parameters = {"0": {"step": 3, "velocity": np.float32([2])}}
    optimizer.set_state_dict(
        {"LR_Scheduler": {"last_epoch": 1, "last_lr": 0.25}, "parameters": parameters}
    )
    weight.sum().backward()
    optimizer.step()
    assert weight.tolist() == [0.5]


def test_attributes_that_do_not_fit_change_nothing():
    schedule, expected = Restless(), rates(Restless(), 3)
    rates(other := Restless(), 2)
    state = other.state_dict()
    state["attributes"]["sums"] = ["schedule", {}]
    with pytest.raises(ValueError, match="does not fit"):
        schedule.set_state_dict(state)
    assert rates(schedule, 3) == expected


def trained(optimizer, weight, steps):
    for _ in range(steps):
        weight.sin().sum().backward()
        optimizer.step()
        optimizer.clear_grad()


def test_a_copy_of_an_optimizer_has_its_own_state():
    optimizer = Momentum(0.1, 0.9, [weight := leaf([1.0, 2.0])])
    trained(optimizer, weight, 1)
    before, twin = plain(optimizer.state_dict()), copy.copy(optimizer)
    assert plain(twin.state_dict()) == before
    trained(twin, weight, 3)
    assert plain(optimizer.state_dict()) == before != plain(twin.state_dict())

    optimizer = SGD(schedule := Halving(1), [weight])
    twin, start = copy.copy(optimizer), optimizer.state_dict()
    schedule.step()
    assert twin.get_lr() == 0.5
    twin.set_state_dict(start)
    assert (twin.get_lr(), optimizer.get_lr()) == (1, 0.5)

    run = Run("adam", True)
    with static.scope_guard(run.scope):
        start = run.optimizer.state_dict()
        run.prepared(1)()
        before = run.parts()
        copy.copy(run.optimizer).set_state_dict(start)
    assert run.parts() == before
