"""Whole runs of training: beside PyTorch, in a program, on a device, resumed, and long."""

import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn, static
from oarlock.nn import functional as F
from oarlock.optimizer import lr
from tests.support import run_python
from tests.support.training_twins import (
    conv_net,
    mlp,
    our_model,
    our_step,
    their_model,
    their_step,
    transformer,
)

TWINS = {
    "mlp": mlp(16, 20, 33, 17),
    "conv": conv_net(8, 10, 3, 6, 9),
    "transformer": transformer(3, 9, 24, 3, 31),
}


def batches(twins):
    """Twenty steps, over few enough batches that the loss falls."""
    random = np.random.default_rng(0)
    return [twins.batch(random) for _ in range(4)] * 5


def eager_trainer(make, batch):
    model, optimizer = make()
    return model, optimizer, lambda *batch: our_step(model, optimizer, *map(ol.to_tensor, batch))


def traced_trainer(make, batch):
    model, optimizer, step = eager_trainer(make, batch)
    return ol.jit.to_static(model), optimizer, step


def static_trainer(make, batch):
    main, startup, executor = static.Program(), static.Program(), static.Executor()
    with static.program_guard(main, startup):
        model, optimizer = make()
        x = static.data("x", [-1, *batch[0].shape[1:]], batch[0].dtype)
        loss = F.cross_entropy(model(x), static.data("label", [-1], "int64"))
        optimizer.minimize(loss)
    executor.run(startup)
    return model, optimizer, lambda x, y: executor.run(main, {"x": x, "label": y}, [loss])[0].item()


@pytest.fixture(params=[eager_trainer, traced_trainer, static_trainer])
def trainer(request):
    with static.scope_guard(static.Scope()):
        yield request.param


def our_losses(twins, trainer, steps=20):
    def make():
        model = twins.ours()
        return model, ol.optimizer.AdamW(0.01, parameters=model.parameters())

    model, _, step = trainer(make, batches(twins)[0])
    model.set_state_dict(our_model(twins).state_dict())
    return [step(*batch) for batch in batches(twins)[:steps]]


@pytest.mark.parametrize("name", TWINS)
def test_losses_follow_pytorchs(name, trainer):
    model = their_model(TWINS[name])
    optimizer = torch.optim.AdamW(model.parameters(), 0.01)
    expected = [
        their_step(model, optimizer, *map(torch.tensor, batch)) for batch in batches(TWINS[name])
    ]
    assert expected[-1] < 0.8 * expected[0]
    with ol.use_backend("cpu_cpp", fallback="error"):
        np.testing.assert_allclose(our_losses(TWINS[name], trainer), expected, 1e-3)


@pytest.mark.parametrize("name", TWINS)
def test_the_reference_backend_trains_alike(name):
    with ol.use_backend("numpy_ref", fallback="error"):
        found = our_losses(TWINS[name], eager_trainer, 3)
    np.testing.assert_allclose(found, our_losses(TWINS[name], eager_trainer, 3), 1e-4)


@pytest.mark.parametrize("name", TWINS)
def test_a_traced_layer_follows_its_mode_and_its_updates(name):
    batch = batches(TWINS[name])[0]
    x, label = map(ol.to_tensor, batch)
    results = []
    for wrap in (ol.jit.to_static, lambda layer: layer):
        model = wrap(nn.Sequential(our_model(TWINS[name]), nn.Dropout(0.2)))
        optimizer = ol.optimizer.Momentum(0.01, parameters=model.parameters())
        for _ in range(3):
            our_step(model.train(), optimizer, x, label)
            with ol.no_grad():
                results.append(model.eval()(x).numpy())
    np.testing.assert_allclose(results[:3], results[3:], 1e-4, 1e-4)


def make_restless():
    """Has all that a checkpoint must keep: statistics, moments, a schedule, and random draws."""
    model = nn.Sequential(
        nn.Embedding(30, 4, sparse=True),
        nn.BatchNorm2D(2),
        nn.Dropout(0.3),
        nn.Flatten(),
        nn.Linear(24, 5),
    )
    schedule = lr.LinearWarmup(lr.CosineAnnealingDecay(0.05, 10), 3, 0, 0.05)
    clip = nn.ClipGradByGlobalNorm(0.5)
    return model, ol.optimizer.AdamW(schedule, parameters=model.parameters(), grad_clip=clip)


def test_a_resumed_run_is_exactly_an_unbroken_one(trainer, tmp_path):
    random = np.random.default_rng(0)
    data = [(random.integers(30, size=(4, 2, 3)), random.integers(5, size=4)) for _ in range(10)]

    def train(part, resumes=False):
        model, optimizer, step = trainer(make_restless, data[0])
        if resumes:
            saved = ol.load(tmp_path / "run")
            model.set_state_dict(saved["model"])
            optimizer.set_state_dict(saved["optimizer"])
            ol.set_rng_state(saved["random"])
        losses = []
        for batch in part:
            losses.append(step(*batch))
            optimizer._learning_rate.step()
        states = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        ol.save(states | {"random": ol.get_rng_state()}, tmp_path / "run")
        return losses, [item.tolist() for item in model.state_dict().values()]

    ol.seed(0)
    unbroken, end = train(data)
    ol.seed(0)
    losses, _ = train(data[:2])
    for part in (data[2:6], data[6:]):
        ol.seed(99)
        more, state = train(part, resumes=True)
        losses += more
    assert losses == unbroken and state == end
    assert end[3] != [0, 0]  # The running mean.


def test_memory_is_flat_over_ten_thousand_steps():
    growth = run_python(
        """
        import gc, resource, sys
        from oarlock import nn

        gc.disable()  # So that a cycle counts as a leak.
        model = nn.Sequential(nn.Linear(8, 16), nn.LayerNorm(16), nn.GELU(), nn.Dropout(0.1))
        optimizer = ol.optimizer.Adam(parameters=model.parameters())
        for step in range(10_500):
            if step == 500:
                before = sys.getallocatedblocks(), resource.getrusage(0).ru_maxrss
            rows = 1 + step % 7
            loss = nn.functional.cross_entropy(model(ol.randn([rows, 8])), ol.randint(0, 9, [rows]))
            loss.backward()
            optimizer.step()
            optimizer.clear_grad()
        print(sys.getallocatedblocks() - before[0], resource.getrusage(0).ru_maxrss - before[1])
        """
    )
    objects, kilobytes = map(int, growth.split())
    assert objects < 2000 and kilobytes < 500
