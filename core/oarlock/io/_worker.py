"""What runs in a worker process.

It is sent `(START, seed)` before each pass, `(READ, indices)` for each batch, and at last
`(STOP, None)`. It answers each READ with a BATCH, with END once its stream has run out, or with an
ERROR. Threads do the sending and receiving, so neither process ever waits for the other to listen.
"""

import multiprocessing
import os
import pickle
import random
import signal
import traceback
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from queue import SimpleQueue
from threading import Event, Thread
from typing import Any

import numpy as np

from oarlock._base.modes import eagerly
from oarlock._base.places import HOST, placed_on
from oarlock._base.threads import set_num_threads
from oarlock._ops.creation.random import seed
from oarlock.io._batches import Reader
from oarlock.io._transport import pickled, send_pickled

START, READ, STOP, BATCH, END, ERROR = range(6)
POLL_SECONDS = 0.25  # A third process may hold a pipe open, and so hide the death of the second.


@dataclass(frozen=True)
class WorkerInfo:
    id: int
    num_workers: int
    dataset: Any
    seed: int


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, return its `id`, `num_workers`, `dataset` and `seed`. Else None."""
    return _info


@dataclass(frozen=True)
class Job:
    reader: Reader
    num_workers: int
    init_fn: Callable[[int], object] | None
    may_share: bool


def work(job: Job, number: int, connection: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The training process ends its workers.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    inbox: SimpleQueue[tuple[int, Any]] = SimpleQueue()
    outbox: SimpleQueue[bytes] = SimpleQueue()
    stopping = Event()
    Thread(target=_listen, args=(connection, inbox, stopping), daemon=True).start()
    Thread(target=_reply, args=(connection, outbox, job.may_share), daemon=True).start()
    try:
        set_num_threads(1)
        with eagerly(), placed_on(HOST):
            for reply in _replies(job, number, inbox, stopping):
                outbox.put(pickled(reply))
    except BaseException as error:
        outbox.put(pickled((ERROR, (_portable(error), traceback.format_exc()))))
        stopping.wait()


def _replies(
    job: Job, number: int, inbox: SimpleQueue[tuple[int, Any]], stopping: Event
) -> Iterator[tuple[int, Any]]:
    global _info
    init_fn, content = job.init_fn, None

    def requests() -> Iterator[Any]:
        while True:
            yield content

    while True:
        kind, content = inbox.get()
        if stopping.is_set():
            return
        if kind == START:
            _info = WorkerInfo(number, job.num_workers, job.reader.dataset, content)
            seed(content)
            random.seed(content)
            np.random.seed(content)
            if init_fn is not None:
                init_fn(number)
            init_fn, replies = None, ((BATCH, item) for item in job.reader.batches(requests()))
        else:
            yield next(replies, (END, None))


def _portable(error: BaseException) -> bytes | None:
    """Return it pickled, if the training loop can raise it as it is."""
    with suppress(Exception):
        data = pickled(error)
        if isinstance(error, Exception) and str(pickle.loads(data)) == str(error):
            return data
    return None


def _listen(connection: Connection, inbox: SimpleQueue[tuple[int, Any]], stopping: Event) -> None:
    """Pass requests on. End the process, whatever it is doing, if its parent has gone."""
    parent, parent_id = multiprocessing.parent_process(), os.getppid()
    assert parent is not None
    try:
        with suppress(EOFError, OSError):
            while parent.is_alive() and os.getppid() == parent_id:
                if connection in wait([connection, parent.sentinel], POLL_SECONDS):
                    message = connection.recv()
                    if message[0] == STOP:
                        stopping.set()
                    inbox.put(message)
    except BaseException:
        traceback.print_exc()
    os._exit(1)


def _reply(connection: Connection, outbox: SimpleQueue[bytes], may_share: bool) -> None:
    try:
        with suppress(ConnectionError):
            while True:
                send_pickled(connection, outbox.get(), may_share)
    except BaseException:
        traceback.print_exc()
    os._exit(1)
