"""A loader's worker processes: their order, their seeds, their failures and their end."""

import multiprocessing
import os
import random
import signal
import subprocess
import sys
import threading
from contextlib import suppress

import numpy as np
import pytest

import oarlock as ol
from oarlock import io
from tests.support import clean_environment, run_process

pytestmark = pytest.mark.skipif(
    multiprocessing.get_all_start_methods()[0] != "fork", reason="the datasets are closures"
)


class Calls(io.Dataset):
    def __init__(self, function, count=8):
        self.function, self.count = function, count

    def __getitem__(self, index):
        return self.function(index)

    def __len__(self):
        return self.count


def loader_of(function, count=8, **options):
    return io.DataLoader(Calls(function, count), **{"num_workers": 2} | options)


def lists(loader):
    return [batch.tolist() for batch in loader]


def forever():
    threading.Event().wait()


@pytest.fixture(autouse=True)
def no_process_is_left():
    before = multiprocessing.active_children()
    yield
    assert multiprocessing.active_children() == before


def test_the_order_is_kept_when_a_later_batch_is_ready_first():
    later_is_done = multiprocessing.Event()

    def read(index):
        if index == 0:
            later_is_done.wait()
        if index == 3:
            later_is_done.set()
        return index

    assert lists(loader_of(read, 5)) == [[0], [1], [2], [3], [4]]


def test_workers_change_neither_the_shuffling_nor_later_draws():
    def run(workers):
        ol.seed(3)
        loader = loader_of(int, 20, batch_size=3, shuffle=True, num_workers=workers)
        return lists(loader), lists(loader), ol.rand([]).item()

    assert run(0) == run(3)


@pytest.mark.parametrize("persistent", [False, True])
def test_workers_and_passes_have_their_own_seeds_and_resume(persistent):
    def noisy():
        return loader_of(
            lambda _: np.array([ol.rand([], "float64").item(), random.random(), np.random.rand()]),
            4,
            persistent_workers=persistent,
        )

    ol.seed(0)
    loader = noisy()
    first, state, second = lists(loader), ol.get_rng_state(), lists(loader)
    assert len(np.unique([first, second])) == 24
    ol.set_rng_state(state)
    assert lists(noisy()) == second


def test_persistent_workers_stay_and_passes_may_overlap():
    started = []
    loader = loader_of(
        lambda index: np.array([index, os.getpid(), *started]),
        2,
        persistent_workers=True,
        worker_init_fn=started.append,
    )
    first = lists(loader)
    assert lists(loader) == first and [row[2:] for (row,) in first] == [[0], [1]]
    assert [(a[0, 0].item(), b[0, 0].item()) for a in loader for b in loader] == [
        (a, b) for a in range(2) for b in range(2)
    ]


def test_workers_take_turns_at_a_stream_until_each_has_run_out():
    class Shares(io.IterableDataset):
        def __iter__(self):
            info = io.get_worker_info()
            assert info.dataset is self and info.num_workers == 3
            return iter([[0], [], [1, 2, 3, 4, 5]][info.id])

    assert lists(io.DataLoader(Shares(), batch_size=2, num_workers=3)) == [[0], [1, 2], [3, 4], [5]]
    assert io.get_worker_info() is None


@pytest.mark.parametrize("shared", [False, True])
def test_requests_and_batches_that_overfill_a_pipe(shared):
    size = 100_000
    loader = loader_of(
        int, 3 * size, batch_size=size, collate_fn=np.array, use_shared_memory=shared
    )
    np.testing.assert_array_equal(ol.concat(list(loader)), np.arange(3 * size))


class Awkward(Exception):
    def __init__(self, first, second):
        super().__init__(f"{first} and {second}")


def raising(error):
    def fail():
        raise error

    return fail


@pytest.mark.parametrize(
    ("fail", "error", "words"),
    [
        (raising(KeyError("bad row")), KeyError, "bad row"),
        (raising(Awkward(1, 2)), RuntimeError, "(?s)worker 1 failed.*Awkward: 1 and 2"),
        (raising(StopIteration()), RuntimeError, "StopIteration"),
        (raising(SystemExit(0)), RuntimeError, "SystemExit"),
        (threading.Lock, TypeError, "cannot pickle"),
    ],
)
def test_an_error_is_raised_at_its_batch(fail, error, words):
    seen = []
    with pytest.raises(error, match=words) as caught:
        seen.extend(loader_of(lambda index: fail() if index == 3 else index, batch_size=None))
    assert seen == [0, 1, 2]
    assert "Traceback" in str(caught.value.__cause__ or caught.value)


def test_an_error_in_starting_a_worker():
    with pytest.raises(ZeroDivisionError):
        list(loader_of(int, worker_init_fn=lambda number: 1 / number))


@pytest.mark.parametrize(
    ("die", "words"),
    [
        (lambda: os._exit(0), "worker 1 .* exited with code 0"),
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "worker 1 .*SIGKILL"),
    ],
)
def test_a_worker_that_dies(die, words):
    with pytest.raises(RuntimeError, match=words):
        list(loader_of(lambda index: die() if index == 3 else index))


def test_a_death_is_noticed_while_another_worker_is_awaited():
    with pytest.raises(RuntimeError, match="code 7"):
        list(loader_of(lambda index: os._exit(7) if index else forever()))


def test_a_timeout():
    with pytest.raises(TimeoutError, match="worker 0"):
        list(loader_of(lambda _: forever(), timeout=0.01))


def test_break_ends_the_workers():
    loader = loader_of(lambda _: np.zeros(100_000), persistent_workers=True)
    for _ in loader:
        workers = multiprocessing.active_children()
        break
    assert len(workers) >= 2 and len(multiprocessing.active_children()) == len(workers) - 2


SCRIPT = """
import multiprocessing, sys, time
from oarlock import io

class Slow(io.Dataset):
    def __len__(self):
        return 4
    def __getitem__(self, index):
        time.sleep(3600 * (index > 1 and sys.argv[1] == "fork"))
        return index

if __name__ == "__main__":
    multiprocessing.set_start_method(sys.argv[1])
    for batch in io.DataLoader(Slow(), num_workers=int(sys.argv[2])):
        print(batch.item(), flush=True)
"""


def test_spawned_workers(tmp_path):
    (script := tmp_path / "train.py").write_text(SCRIPT)
    result = run_process(script, "spawn", 1)
    assert (result.stdout.split(), result.stderr) == (["0", "1", "2", "3"], "")


@pytest.mark.parametrize(("send", "number"), [(os.killpg, "SIGINT"), (os.kill, "SIGKILL")])
def test_busy_workers_end_with_the_training_process(send, number):
    restore = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)"
    with subprocess.Popen(
        [sys.executable, "-c", restore + SCRIPT, "fork", "2"],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=clean_environment(),
        start_new_session=True,
    ) as process:
        try:
            assert [process.stdout.readline() for _ in range(2)] == ["0\n", "1\n"]
            send(process.pid, signal.Signals[number])
            _, errors = process.communicate(timeout=120)  # Any worker would hold the pipes open.
        except BaseException:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            raise
    assert errors.count("Traceback") == errors.count("KeyboardInterrupt") == (number == "SIGINT")
