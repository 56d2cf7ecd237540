"""Optimizers, clipping and schedules."""

import math

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F
from oarlock.optimizer import SGD, Adam, AdamW, Momentum, lr
from tests.support import assert_values, leaf

START = np.random.default_rng(0).normal(size=(5, 3))
RULES = {
    "sgd": (lambda p: SGD(0.1, p, 0.2), lambda p: torch.optim.SGD(p, 0.1, weight_decay=0.2)),
    "momentum": (lambda p: Momentum(0.1, 0.8, p), lambda p: torch.optim.SGD(p, 0.1, 0.8)),
    "nesterov": (
        lambda p: Momentum(0.1, 0.8, p, True, 0.2),
        lambda p: torch.optim.SGD(p, 0.1, 0.8, weight_decay=0.2, nesterov=True),
    ),
    "adam": (
        lambda p: Adam(0.1, 0.7, 0.9, 0.01, p, 0.2),
        lambda p: torch.optim.Adam(p, 0.1, (0.7, 0.9), 0.01, 0.2),
    ),
    "adamw": (lambda p: AdamW(0.1, parameters=p), lambda p: torch.optim.AdamW(p, 0.1)),
}


@pytest.mark.parametrize("name", RULES)
def test_steps_are_pytorchs_also_where_a_parameter_sits_some_out(name, backend):
    ours = [leaf(START), leaf(START[0])]
    theirs = [torch.tensor(item.numpy(), requires_grad=True) for item in ours]
    optimizers = RULES[name][0](ours), RULES[name][1](theirs)
    for step in range(8):
        for (a, b), optimizer in zip((ours, theirs), optimizers, strict=True):
            (a * b if step % 3 else a).sin().sum().backward()
            optimizer.step()
        optimizers[0].clear_grad()
        optimizers[1].zero_grad()
        assert not ours[0].grad.any()
    for found, expected in zip(ours, theirs, strict=True):
        np.testing.assert_allclose(found.numpy(), expected.detach().numpy(), 1e-10)


@pytest.mark.parametrize("name", RULES)
def test_a_sparse_gradient_updates_only_its_rows_with_repeats_summed(name):
    table, rows = leaf(START), leaf(START[[1, 4]])
    sparse, dense = RULES[name][0]([table]), RULES[name][0]([rows])
    for _ in range(3):
        for ids in ([4, 1], [-1]):
            F.embedding(ol.to_tensor(ids), table, sparse=True).sin().backward()
        F.embedding(ol.to_tensor([1, 0, 1]), rows).sin().backward()
        for optimizer in (sparse, dense):
            optimizer.step()
            optimizer.clear_grad()
    np.testing.assert_allclose(table.numpy()[[1, 4]], rows.numpy(), 1e-12)
    after = table.numpy()
    F.embedding(ol.to_tensor([0]), table, sparse=True).backward()
    sparse.step()
    assert (table.numpy() != after).any(1).tolist() == [True, False, False, False, False]
    assert_values(table[2:4], START[2:4])


def test_without_lazy_mode_adam_moves_every_row():
    table = leaf(START)
    F.embedding(ol.to_tensor([0]), table, sparse=True).backward()
    AdamW(0.1, parameters=[table], lazy_mode=False).step()
    np.testing.assert_allclose(table.numpy()[1:], START[1:] * 0.999)


@pytest.mark.parametrize(
    ("clip", "expected"),
    [
        (nn.ClipGradByValue(3.5), [3, 3.5, -3.5]),
        (nn.ClipGradByValue(5, -1), [3, 4, -1]),
        (nn.ClipGradByNorm(6), [3, 4, -6]),
        (nn.ClipGradByGlobalNorm(6.5), [1.5, 2, -6]),
        (nn.ClipGradByGlobalNorm(20), [3, 4, -12]),
    ],
)
def test_clipping(clip, expected):
    dense, table = leaf([0.0, 0]), leaf([[0.0], [0]], "float16")
    (dense * ol.to_tensor([3, 4])).backward()
    (F.embedding(ol.to_tensor([1, 1]), table, sparse=True) * -6).backward()
    SGD(1, [dense, table], grad_clip=clip).step()
    assert [*(-dense).tolist(), -table[1].item()] == pytest.approx(expected)
    assert dense.grad.tolist() == [3, 4]


def test_adam_in_half_precision_keeps_small_gradients():
    x = leaf([1.0, 1], "float16")
    (x * ol.to_tensor([1e-4, 0], "float16")).backward()
    Adam(0.25, parameters=[x]).step()
    assert_values(x, [0.75, 1], "float16")


def test_a_gradient_may_be_written_or_replaced():
    x = leaf([0.0])
    optimizer = SGD(1, [x])
    x.grad = ol.to_tensor([2.0])
    optimizer.step()
    optimizer.clear_grad()
    x.grad += 3
    optimizer.step()
    optimizer.clear_grad()
    x.grad[0] = 4
    x.backward()
    assert optimizer.minimize(x) == ([], [(x, x.grad)])
    assert x.item() == -10


def test_a_step_between_forward_and_backward_is_noticed():
    x = leaf([1.0])
    loss = x * x
    loss.backward(retain_graph=True)
    SGD(1, [x]).step()
    with pytest.raises(RuntimeError, match="overwritten"):
        loss.backward()


@pytest.mark.parametrize(
    ("make", "rates"),
    [
        (lambda: lr.StepDecay(8, 2, 0.5), [8, 8, 4, 4, 2]),
        (lambda: lr.MultiStepDecay(8, [1, 4], 0.5), [8, 4, 4, 4, 2]),
        (lambda: lr.ExponentialDecay(8, 0.5, last_epoch=0), [4, 2, 1, 0.5]),
        (lambda: lr.CosineAnnealingDecay(9, 3, 1), [9, 7, 3, 1, 3]),
        (lambda: lr.LambdaDecay(6, lambda epoch: 1 / (epoch + 1)), [6, 3, 2]),
        (lambda: lr.LinearWarmup(5, 2, 0, 4), [0, 2, 5, 5]),
        (lambda: lr.LinearWarmup(lr.ExponentialDecay(4, 0.5), 2, 0, 4), [0, 2, 4, 2, 1]),
    ],
)
def test_schedules_also_when_resumed_at_each_step(make, rates):
    x, state = leaf(0.0), None
    for rate in rates:
        schedule = make()
        optimizer = SGD(schedule, [x])
        optimizer.set_state_dict(state or optimizer.state_dict())
        x.set_value(0.0)
        x.grad = ol.to_tensor(-1.0)
        optimizer.step()
        assert x.item() == pytest.approx(rate) == schedule()
        schedule.step()
        state = optimizer.state_dict()


def test_a_state_that_does_not_fit_is_listed_and_changes_nothing():
    optimizer = Adam(0.5, parameters=[leaf([1.0]), leaf([1.0])])
    state = Momentum(0.1, parameters=[leaf([1.0])]).state_dict()
    state["parameters"]["0"] |= {"step": -1, "moment1": ol.ones([2])}
    with pytest.raises(ValueError) as caught:
        optimizer.set_state_dict(state)
    assert str(caught.value).splitlines()[1:] == [
        "  parameters.1 is missing",
        "  parameters.0.moment2 is missing",
        "  parameters.0.velocity is not expected",
        "  parameters.0.step is a count, so it must not be negative, got -1",
        "  parameters.0.moment1 must have shape (1,), got (2,)",
    ]
    assert optimizer.get_lr() == 0.5


def test_in_a_program_the_state_belongs_to_the_scope():
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.program_guard(main, startup):
        w = static.create_parameter([], "float32", is_bias=True)
        optimizer = Momentum(1, 0.5)
        optimizer.minimize(w * 1)

    def steps(count):
        return [executor.run(main, fetch_list=[w])[0] for _ in range(count)]

    with static.scope_guard(static.Scope()):
        executor.run(startup)
        assert steps(2) == [-1, -2.5]
        with static.scope_guard(static.Scope()):
            executor.run(startup)
            assert steps(1) == [-1]
        optimizer.set_lr(2)
        assert steps(1) == [-6]
        executor.run(startup)
        assert steps(1) == [-2]


X = leaf([1.0])


def minimize_an_eager_layer():
    layer = nn.Linear(1, 1)
    with static.program_guard(static.Program(), static.Program()):
        SGD(1, layer.parameters()).minimize(layer(static.data("x", [1])))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: SGD([X]), TypeError, "learning_rate must be a number"),
        (lambda: SGD(-1, [X]), ValueError, "learning_rate must be at least 0"),
        (lambda: SGD(math.nan, [X]), ValueError, "learning_rate must be finite"),
        (lambda: SGD(1, X), TypeError, "must be a list"),
        (lambda: SGD(1, nn.Linear(1, 1).parameters), TypeError, "must be a list"),
        (lambda: SGD(1, []), ValueError, "empty"),
        (lambda: SGD(1, [X, 2]), TypeError, "int at position 1"),
        (lambda: SGD(1, [X * 2]), ValueError, "not a leaf"),
        (lambda: SGD(1, [leaf([1j])]), TypeError, "real floating point"),
        (lambda: SGD(1, [X], grad_clip=1.0), TypeError, "grad_clip"),
        (lambda: SGD(1).step(), RuntimeError, "parameters="),
        (lambda: SGD(1, [X]).minimize(X * 2), RuntimeError, r"backward\(\) first"),
        (minimize_an_eager_layer, TypeError, "make the layer in static mode"),
        (lambda: SGD(lr.StepDecay(1, 1), [X]).set_lr(1), RuntimeError, "schedule"),
        (lambda: Adam(1, [X]), TypeError, "beta1 must be a number"),
        (lambda: Adam(beta2=1, parameters=[X]), ValueError, "below 1"),
        (lambda: lr.StepDecay(1, 0), ValueError, "step_size must be at least 1"),
        (lambda: nn.ClipGradByGlobalNorm(0), ValueError, "above 0"),
        (lambda: nn.ClipGradByValue(1, 2), ValueError, "max must be at least 2"),
        (lambda: setattr(X, "grad", ol.ones([2])), ValueError, r"shape \(1,\)"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_an_eager_minimize_updates_only_the_parameters_that_it_is_given():
    first, second = leaf(1.0), leaf(1.0)
    optimizer = SGD(0.5, [first, second])
    (loss := first + second).backward()
    optimizer.minimize(loss, parameters=[second])
    assert (first.item(), second.item()) == (1, 0.5)
    with pytest.raises(ValueError, match="among those of the optimizer"):
        optimizer.minimize(loss, parameters=[leaf(1.0)])
