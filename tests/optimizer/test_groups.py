import copy

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.optimizer import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp, lr
from oarlock.regularizer import L1Decay, L2Decay


def parameter(value=1.0, dtype="float32", **attr):
    return ol.create_parameter(
        [1], dtype, attr=ol.ParamAttr(None, nn.initializer.Constant(value), **attr)
    )


def stepped(optimizer, parameters, slope=1.0, count=1):
    for _ in range(count):
        sum(item.astype("float32").sum() * slope for item in parameters).backward()
        optimizer.step()
        optimizer.clear_grad()
    return [item.item() for item in parameters]


def test_each_group_and_parameter_has_its_own_rate_and_decay():
    items = [
        parameter(),
        parameter(),
        parameter(learning_rate=3),
        parameter(2, regularizer=L1Decay(4)),
    ]
    groups = [{"params": items[:1]}, {"params": items[1:], "learning_rate": 0.5, "weight_decay": 0}]
    found = stepped(SGD(0.1, groups, L2Decay(1)), items)
    assert found == pytest.approx([0.8, 0.95, 0.85, 1.75])


def test_groups_in_a_program():
    with static.program_guard(main := static.Program(), startup := static.Program()):
        items = [parameter(), parameter(learning_rate=2)]
        groups = [{"params": items[:1], "momentum": 0}, {"params": items[1:]}]
        Momentum(0.1, 0.5, groups).minimize((items[0] + items[1]).sum())
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        for _ in range(2):
            found = static.Executor().run(main, {}, items)
    np.testing.assert_allclose(found, [[0.8], [0.5]], 1e-6)


def test_clipping_takes_a_group_at_a_time_and_spares_those_that_ask():
    items = [parameter(0), parameter(0), parameter(0, need_clip=False)]
    groups = [{"params": items[0]}, {"params": items[1:]}]
    assert stepped(SGD(1, groups, grad_clip=nn.ClipGradByGlobalNorm(1)), items, 4) == [-1, -1, -4]


def test_adamw_spares_parameters_by_name():
    layer = nn.Linear(1, 1, nn.initializer.Constant(1), nn.initializer.Constant(1))
    assert layer.bias.name == f"{layer.full_name()}.b_0" == copy.deepcopy(layer).bias.name
    rule = AdamW(
        0.1,
        parameters=layer.parameters(),
        weight_decay=1,
        lr_ratio=lambda _: 2,
        apply_decay_param_fun=lambda name: ".w_" in name,
    )
    assert stepped(rule, layer.parameters()) == pytest.approx([0.6, 0.8])


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (lambda x: [{"params": [x]}, {"params": [x]}], "is in an earlier one"),
        (lambda x: [{"params": [x], "lr": 1}], "a group may set .*, got lr"),
        (lambda x: [{"params": [x], "beta1": 1}], "below 1"),
        (lambda x: [{"params": [x]}, x], 'a dict with "params"'),
    ],
)
def test_bad_groups(groups, message):
    with pytest.raises((TypeError, ValueError), match=message):
        Adam(parameters=groups(parameter()))


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (
            lambda x: Adagrad(0.1, 1e-6, x, 0.1, initial_accumulator_value=0.5),
            lambda x: torch.optim.Adagrad(x, 0.1, 0, 0.1, 0.5, 1e-6),
        ),
        (
            lambda x: RMSProp(0.1, 0.9, 0, parameters=x),
            lambda x: torch.optim.RMSprop(x, 0.1, 0.9, 0),
        ),
        (
            lambda x: RMSProp(0.01, 0.9, 0, 0.5, True, x, 0.1),
            lambda x: torch.optim.RMSprop(x, 0.01, 0.9, 0, 0.1, 0.5, True),
        ),
    ],
)
def test_rules_beside_pytorchs(ours, theirs):
    x, twin = (
        ol.to_tensor([1.0, -2], stop_gradient=False),
        torch.tensor([1.0, -2], requires_grad=True),
    )
    rule, other = ours([x]), theirs([twin])
    for _ in range(5):
        for value, optimizer in (x, rule), (twin, other):
            value.grad = None
            (value**3).sum().backward()
            optimizer.step()
        state, rule = rule.state_dict(), ours([x])
        rule.set_state_dict(state)
    np.testing.assert_allclose(x, twin.detach(), 1e-5)


@pytest.mark.parametrize("kind", [SGD, Momentum, Adam, AdamW, Adagrad, RMSProp])
def test_small_steps_add_up_with_multi_precision(kind):
    half, full = parameter(dtype="bfloat16"), parameter()
    rule = kind(1e-3, parameters=[half, full], multi_precision=True)
    stepped(rule, [half, full], count=100)
    state, rule = rule.state_dict(), kind(1e-3, parameters=[half, full], multi_precision=True)
    rule.set_state_dict(state)
    stepped(rule, [half, full], count=100)
    assert half.item() == full.astype("bfloat16").item() < 0.99
    half.set_value(ol.full([1], 8, "bfloat16"))
    assert stepped(rule, [half]) == [8]


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        (lambda: lr.PiecewiseDecay([1, 3], [3, 2, 1]), [3, 2, 2, 1, 1]),
        (lambda: lr.PolynomialDecay(5, 2, 1, 2), [5, 2, 1, 1, 1]),
        (lambda: lr.PolynomialDecay(4, 2, 0, cycle=True), [4, 2, 0, 1, 0]),
        (lambda: lr.NoamDecay(4, 1, 2), [0, 1, 0.5**0.5, 3**-0.5, 0.5]),
        (lambda: lr.LinearLR(4, 2, 0.5), [2, 3, 4, 4, 4]),
        (lambda: lr.CosineAnnealingWarmRestarts(2, 1, 2), [2, 2, 1, 2, 1 + 0.5**0.5]),
        (lambda: lr.OneCycleLR(4, 5, 2, 0, 0.6, "linear"), [2, 3, 4, 2, 0]),
    ],
)
def test_schedules(schedule, rates):
    current = schedule()
    for rate in rates:
        assert current() == pytest.approx(rate)
        current.step()
        state, current = current.state_dict(), schedule()
        current.set_state_dict(state)


def test_a_plateau_cuts_the_rate():
    rates, current = [], lr.ReduceOnPlateau(8, factor=0.5, patience=1, cooldown=1, min_lr=3)
    for loss in [5, 4, 4, 4, 4, 4, 4]:
        current.step(ol.to_tensor([loss]))
        state, current = (
            current.state_dict(),
            lr.ReduceOnPlateau(8, "min", 0.5, 1, cooldown=1, min_lr=3),
        )
        current.set_state_dict(state)
        rates.append(current())
    assert rates == [8, 8, 8, 4, 4, 4, 3]
