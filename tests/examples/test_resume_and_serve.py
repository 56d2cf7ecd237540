import itertools
import re

import pytest
from click.testing import CliRunner

import oarlock as ol
import resume_and_serve
from oarlock._base.nested import mapped
from tests.support import ROOT, run_python


def run(*arguments):
    with ol.use_backend("cpu_cpp", fallback="error"):
        arguments = list(map(str, arguments))
        return CliRunner().invoke(resume_and_serve.main, arguments, catch_exceptions=False)


def in_another_process(*arguments):
    return run_python(
        f"import sys; sys.path.insert(0, {str(ROOT / 'examples')!r}); import resume_and_serve\n"
        f"resume_and_serve.main({list(map(str, arguments))})"
    )


def checkpoint_in(folder):
    state = ol.load(folder / "checkpoint.safetensors")
    return mapped(state, ol.Tensor, lambda x: (x.dtype, x.numpy().tobytes()))


@pytest.mark.parametrize(("precision", "workers"), [("float16", 0), ("bfloat16", 2)])
def test_a_resumed_run_equals_an_uninterrupted_one(precision, workers, tmp_path, monkeypatch):
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    options = "--epochs", 4, "--precision", precision
    assert run("train", whole, *options).exit_code == 0

    steps, learn = itertools.count(), resume_and_serve.Run.learn

    def learn_until_ctrl_c(*arguments):
        if next(steps) == 50:  # In the third epoch.
            raise KeyboardInterrupt
        return learn(*arguments)

    monkeypatch.setattr(resume_and_serve.Run, "learn", learn_until_ctrl_c)
    assert "Aborted" in run("train", broken, *options).stderr
    assert "to its end first" in run("serve", broken).stderr
    assert "after epoch 2" in in_another_process("train", broken, *options, "--workers", workers)

    assert checkpoint_in(broken) == checkpoint_in(whole)
    served = run("serve", broken).stdout
    assert served == run("serve", whole).stdout
    assert float(re.search(r"450 held-out digits: (.*)%", served)[1]) > 95


def test_only_the_same_run_is_resumed(tmp_path):
    run("train", tmp_path, "--epochs", 1)
    finished = checkpoint_in(tmp_path)
    assert "after epoch 1" in run("train", tmp_path, "--epochs", 1).stdout
    assert "that run began with" in run("train", tmp_path, "--epochs", 2).stderr
    assert checkpoint_in(tmp_path) == finished
    ol.save({}, tmp_path / "checkpoint.safetensors")
    assert "not a checkpoint of this example" in run("train", tmp_path).stderr
