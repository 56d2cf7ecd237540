"""A loader's workers, as the training process sees them."""

import multiprocessing
import os
import pickle
import signal
import time
import weakref
from collections import deque
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

from oarlock.io._transport import receive_pickled
from oarlock.io._worker import END, ERROR, POLL_SECONDS, READ, START, STOP, Job, work

_GRACE_SECONDS = 1.0  # For a worker to finish its batch, before it is killed.


class _Worker(NamedTuple):
    number: int
    process: multiprocessing.Process
    connection: Connection

    def send(self, kind: int, content: Any = None) -> None:
        with suppress(OSError):  # Its death is reported when its reply is due.
            self.connection.send((kind, content))

    def death(self) -> RuntimeError:
        self.process.join(_GRACE_SECONDS)
        code = self.process.exitcode
        if code is None:
            cause = "closed its connection"
        elif code >= 0:
            cause = f"exited with code {code}"
        else:
            cause = f"was killed by signal {-code}"
            with suppress(ValueError):
                cause += f" ({signal.Signals(-code).name})"
            if -code == signal.SIGKILL:
                cause += ", as happens when memory runs out"
        return RuntimeError(f"DataLoader: worker {self.number} (pid {self.process.pid}) {cause}")

    def failure(self, data: bytes | None, text: str) -> BaseException:
        """Return what it raised, with its traceback as the cause."""
        report = RuntimeError(f"DataLoader: worker {self.number} failed:\n{text.rstrip()}")
        with suppress(Exception):
            if data is not None:
                error: BaseException = pickle.loads(data)
                error.__cause__ = report
                return error
        return report


class Pool:
    """Its workers end when it is closed or dropped, and at exit."""

    def __init__(self, job: Job) -> None:
        self._workers: list[_Worker] = []
        self.owner = os.getpid()
        self.close = weakref.finalize(self, _end, self._workers, self.owner)
        try:
            for number in range(job.num_workers):
                ours, theirs = multiprocessing.Pipe()
                with theirs:
                    process = multiprocessing.Process(
                        target=work, args=(job, number, theirs), daemon=True
                    )
                    self._workers.append(_Worker(number, process, ours))
                    process.start()
        except BaseException:
            self.close()
            raise

    def batches(
        self, requests: Iterator[Any], seed: int, prefetch: int, timeout: float
    ) -> Iterator[Any]:
        """The workers take turns, so neither the order nor who makes a batch depends on timing."""
        due: deque[_Worker] = deque()

        def ask(worker: _Worker) -> None:
            for request in islice(requests, 1):
                worker.send(READ, request)
                due.append(worker)

        for worker in self._workers:
            worker.send(START, (seed + worker.number) % 2**32)
        for worker in self._workers * prefetch:
            ask(worker)
        while due:
            worker = due.popleft()
            kind, content = self._reply_of(worker, timeout)
            if kind == ERROR:
                raise worker.failure(*content)
            if kind != END:
                ask(worker)
                yield content

    def _reply_of(self, worker: _Worker, timeout: float) -> Any:
        deadline = time.monotonic() + timeout
        while not worker.connection.poll(min(timeout or POLL_SECONDS, POLL_SECONDS)):
            for other in self._workers:  # This one may be waiting for a lock that another held.
                if not other.process.is_alive():
                    raise other.death()
            if timeout and time.monotonic() >= deadline:
                raise TimeoutError(
                    f"DataLoader: worker {worker.number} gave no batch in {timeout:g} seconds"
                )
        try:
            data = receive_pickled(worker.connection)
        except (EOFError, OSError) as error:
            raise worker.death() from error
        return pickle.loads(data)


def _end(workers: list[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # A forked child has inherited the pool.
        return
    started = [worker for worker in workers if worker.process.pid is not None]
    try:
        for worker in started:
            worker.send(STOP)
        deadline = time.monotonic() + _GRACE_SECONDS
        for worker in started:
            worker.process.join(max(0, deadline - time.monotonic()))
    finally:
        for worker in started:
            worker.process.kill()
        for worker in started:
            worker.process.join()
        for worker in workers:
            worker.connection.close()
        workers.clear()
