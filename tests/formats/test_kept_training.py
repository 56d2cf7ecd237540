"""A training run that release 0.1.0 saved after three steps goes on. Never change its file."""

from pathlib import Path

import oarlock as ol
from oarlock import nn
from oarlock.optimizer import lr
from tests.support import assert_close


def trained(steps, state=None):
    model = nn.Sequential(*(nn.Linear(2, 2, nn.initializer.Constant(0.5)) for _ in range(2)))
    model[1].weight = model[0].weight
    schedule = lr.LinearWarmup(lr.ExponentialDecay(0.1, 0.5), 2, 0.01, 0.1)
    optimizer = ol.optimizer.AdamW(schedule, parameters=model.parameters())
    if state is not None:
        model.set_state_dict(state["model"])
        optimizer.set_state_dict(state["optimizer"])
    for _ in range(steps):
        (model(ol.asarray([[1.0, -3.0]])) ** 2).sum().backward()
        optimizer.step()
        optimizer.clear_grad()
        schedule.step()
    return {"model": model.state_dict(), "optimizer": optimizer.state_dict()}


def test_a_released_run_resumes_as_if_unbroken():
    resumed = trained(3, ol.load(Path(__file__).with_name("version_1_training.safetensors")))
    for name, wanted in trained(6)["model"].items():
        assert_close(resumed["model"][name].detach(), wanted.detach())
