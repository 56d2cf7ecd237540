"""At every moment a path holds one whole model."""

import errno
import fcntl
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import safetensors.numpy

import oarlock as ol
from oarlock import nn, static
from oarlock._formats import files, tensor_files
from tests.formats import at_once
from tests.formats.at_once import load_layer, save_layer
from tests.support import IS_FULL, TESTS_PATH, clean_environment, run_process


def suffixes(folder):
    return sorted(path.suffix for path in folder.iterdir())


def test_processes_and_threads_save_and_load_at_random_while_some_are_killed(tmp_path):
    def start(seed, steps):
        command = [sys.executable, "-m", at_once.__name__, tmp_path, str(seed), str(steps)]
        environment = clean_environment(PYTHONPATH=TESTS_PATH)
        return subprocess.Popen(command, env=environment, stdout=subprocess.PIPE)

    for save in at_once.SAVERS:
        save(tmp_path, 1)
    workers = [start(seed, 2000 if IS_FULL else 50) for seed in range(2)]
    for seed in range(2, 30 if IS_FULL else 4):
        with start(seed, 10**4) as victim:
            try:
                assert victim.stdout.readline()
                at_once.work(tmp_path, seed, 10)
                assert victim.poll() is None
            finally:
                victim.kill()
    for worker in workers:
        worker.communicate(timeout=900)
        assert worker.returncode == 0
    for load in at_once.LOADERS:
        at_once.require_whole(load(tmp_path))
    assert [x for x in suffixes(tmp_path) if x != ".partial"] == ["", ".json", ".safetensors"]


@pytest.mark.parametrize("renames", [0, 1, 2])
def test_a_saver_that_dies_while_it_has_the_turn(tmp_path, renames):
    save_layer(tmp_path, 1)
    code = f"""if True:
        import os, pathlib
        from tests.formats.at_once import save_layer
        real, left = os.replace, [{renames}]
        def replace(*paths):
            if left[0]:
                real(*paths)
            left[0] -= 1
            if left[0] <= 0:
                os._exit(9)
        os.replace = replace
        save_layer(pathlib.Path({str(tmp_path)!r}), 2)"""
    assert run_process("-c", code, PYTHONPATH=TESTS_PATH).returncode == 9
    assert load_layer(tmp_path) == [2 if renames == 2 else 1] * 4
    save_layer(tmp_path, 3)
    assert load_layer(tmp_path) == [3] * 4
    assert [x for x in suffixes(tmp_path) if x != ".partial"] == [".json", ".safetensors"]


@pytest.mark.parametrize("is_another_user", [False, True])
def test_a_saver_waits_for_one_that_is_between_its_files(tmp_path, monkeypatch, is_another_user):
    real, other = os.replace, threading.Thread(target=save_layer, args=(tmp_path, 2))
    real_open = os.open

    def open_as_another_user(path, flags, *arguments, **options):
        if flags & os.O_WRONLY and os.path.exists(path):
            raise PermissionError(errno.EACCES, "it is not yours")
        return real_open(path, flags, *arguments, **options)

    def replace(source, target):
        real(source, target)
        if other.ident is None:
            other.start()
            other.join(0.3)  # Long enough to delete these tensors, if it did not wait.

    if is_another_user:
        monkeypatch.setattr(os, "open", open_as_another_user)
    monkeypatch.setattr(os, "replace", replace)
    save_layer(tmp_path, 1)
    other.join(900)
    assert load_layer(tmp_path) == [2] * 4 and suffixes(tmp_path) == [".json", ".safetensors"]


@pytest.mark.parametrize(("opened", "number"), [(".json", 2), (".safetensors", 1)])
def test_a_save_in_the_middle_of_a_load(tmp_path, monkeypatch, opened, number):
    real, pending = files.open_plain, [2]

    def open_and_save(path):
        file = real(path)
        if path.suffix == opened and pending:
            save_layer(tmp_path, pending.pop())
        return file

    save_layer(tmp_path, 1)
    monkeypatch.setattr(files, "open_plain", open_and_save)
    assert load_layer(tmp_path) == [number] * 4


def test_with_no_locks_only_old_tensors_are_deleted(tmp_path, monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOSYS, "no locks here")

    monkeypatch.setattr(fcntl, "flock", flock)
    save_layer(tmp_path, 1)
    os.utime(old := next(tmp_path.glob("*.safetensors")), (0, 0))
    for number in (2, 3):
        save_layer(tmp_path, number)
    assert load_layer(tmp_path) == [3] * 4
    assert not old.exists() and len(list(tmp_path.glob("*.safetensors"))) == 2


def test_saving_through_a_link_leaves_the_model_whole_under_both_names(tmp_path):
    save_layer(real := tmp_path / "real", 1)
    (real / "model.json").chmod(0o600)
    (tmp_path / "model.json").symlink_to(real / "model.json")
    save_layer(tmp_path, 2)
    assert load_layer(tmp_path) == load_layer(real) == [2] * 4
    assert [path.stat().st_mode & 0o777 for path in real.iterdir()] == [0o600] * 2


def test_another_thread_trains_a_layer_while_it_is_saved(tmp_path):
    def train():
        seen.append(layer.training)
        layer.train()

    class Shared(nn.Dropout):
        def forward(self, x):
            with ThreadPoolExecutor() as pool:
                pool.submit(train).result()
            return super().forward(x)

    layer, seen = Shared(), []
    ol.jit.save(layer, tmp_path / "m", [static.InputSpec([64])])
    assert seen == [True] and layer.training
    assert ol.jit.load(tmp_path / "m")(ol.ones([64])).tolist() == [1] * 64


@pytest.mark.parametrize(("size", "cause"), [(50_000, "cut short"), (None, "written to")])
def test_a_file_that_changes_in_place_during_a_load(tmp_path, monkeypatch, size, cause):
    safetensors.numpy.save_file({"w": np.ones(10**4)}, path := tmp_path / "state")
    os.utime(path, (0, 0))
    real = tensor_files.Reader.tensor

    def tensor(*arguments):
        path.write_bytes(path.read_bytes()[:size])
        return real(*arguments)

    monkeypatch.setattr(tensor_files.Reader, "tensor", tensor)
    with pytest.raises(ValueError, match=f"{cause} while it was read"):
        ol.load(path)
