"""One process for each library, so that the idle threads of one cannot slow another."""

import contextlib
import multiprocessing
import os
import signal
import time
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np

import oarlock
from oarlock import introspect, testing
from oarlock_cli._bench.cases import Call
from oarlock_cli._bench.clocks import clock_for
from oarlock_cli._bench.libraries import OURS, Library
from oarlock_cli._samples import Shape, operand_shapes

_SECONDS_PER_RUN = 0.002


class WorkerError(RuntimeError):
    pass


def wait_until_idle() -> None:
    """Let this process's threads stop spinning before another is timed."""
    for _ in range(100):
        before = time.process_time()
        time.sleep(0.005)
        if time.process_time() - before < 0.001:
            return


def _as_sample(*args: Any, **kwargs: Any) -> introspect.Sample:
    return introspect.Sample(args, kwargs)


def _check_expected_values(op: str, dtype: str, backends: list[str]) -> None:
    """For a plugin's op that has no reference."""
    for backend in backends:
        report = testing.check_backend(backend, ops=op, dtypes=dtype, quick=True, jobs=0)
        if report.status == "failed":
            raise AssertionError(report.kernels[0].message)


class Stopwatch:
    """Times `_expression`, which is evaluated among `_names`."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._names: dict[str, Any] = {}
        self._expression = ""

    def cpu_seconds(self) -> float:
        return time.process_time()

    def time(self, seconds: float) -> list[float]:
        """Return the seconds for each evaluation, from each of several short runs."""
        timer = timeit.Timer(self._expression, timer=self._clock, globals=self._names)
        deadline = time.perf_counter() + seconds
        number = 1
        while timer.timeit(number) < _SECONDS_PER_RUN:
            number *= 2
        times = [timer.timeit(number) / number]
        while time.perf_counter() < deadline:
            times.append(timer.timeit(number) / number)
        wait_until_idle()
        return times


class Session(Stopwatch):
    """Prepares, runs and times cases inside the worker process."""

    def __init__(self, library: str, backend: str, place: str) -> None:
        self._library = Library(library)
        super().__init__(clock_for(place))
        self._backend = backend
        self._place = place
        self._inputs: dict[str, Any] = {}
        self._setup = ""

    def version(self) -> str:
        return str(self._library.module.__version__)

    def load(self, op: str, expression: str, inputs: dict[str, Any], setup: str = "") -> None:
        self._inputs, self._expression, self._setup = dict(inputs), expression, setup
        if self._library.name == OURS:
            oarlock.set_backend(self._backend)
            if expression.startswith("op("):
                self._inputs["op"] = introspect.find_op(op).function
        self._move_to(self._place)

    def _move_to(self, place: str) -> None:
        values = self._inputs.values()
        self._library.choose_place(place, any(isinstance(item, np.ndarray) for item in values))
        self._names = self._library.names | {
            name: self._library.adopt(value, place) for name, value in self._inputs.items()
        }
        exec(self._setup, self._names)

    def results(self) -> list[Any]:
        return self._library.read(eval(self._expression, self._names))

    def check(self, call: Call, dtype: str) -> tuple[list[Shape], str | None]:
        """Return the operands' shapes, and any fault. For oarlock only, as is `kernels`."""
        result, (backends, _) = eval(self._expression, self._names), self.kernels()
        self._move_to("cpu")
        try:
            with oarlock.use_backend("numpy_ref", fallback="allow"):
                sample = eval(f"call({call.arguments})", self._names | {"call": _as_sample})
            try:
                testing.check_result(call.op, sample, result)
            except LookupError:
                _check_expected_values(call.op, dtype, backends)
        except AssertionError as mismatch:
            return operand_shapes(sample), str(mismatch)
        finally:
            self._move_to(self._place)
        return operand_shapes(sample), None

    def reference_results(self) -> list[Any]:
        try:
            with oarlock.use_backend("numpy_ref", fallback="allow"):
                self._move_to("cpu")
                return self.results()
        finally:
            self._move_to(self._place)

    def kernels(self) -> tuple[list[str], bool]:
        """Return the backends whose kernels run, and whether any is a fallback."""
        with oarlock.profile() as recording:
            self.results()
        rows = recording.rows
        return sorted({row.backend for row in rows}), any(row.fallbacks for row in rows)


def _serve(connection: Any, start: Callable[..., Stopwatch], *settings: str) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent handles Ctrl-C.
    for stream in (1, 2):  # Peers print notices, which would spoil a table or JSON.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream)
    session = None
    with contextlib.suppress(EOFError):
        while True:
            method, arguments = connection.recv()
            try:
                session = session or start(*settings)
                connection.send((None, getattr(session, method)(*arguments)))
            except Exception as error:
                connection.send((str(error).strip() or type(error).__name__, None))


class Worker:
    """The parent's handle on a session, which `start` makes from the other arguments."""

    def __init__(
        self, library: str, backend: str, place: str, start: Callable[..., Stopwatch] = Session
    ) -> None:
        context = multiprocessing.get_context("spawn")
        self._library = library
        self._connection, theirs = context.Pipe()
        self._process = context.Process(
            target=_serve, args=(theirs, start, library, backend, place), daemon=True
        )
        self._process.start()
        theirs.close()

    def ask(self, method: str, *arguments: Any) -> Any:
        try:
            self._connection.send((method, arguments))
            error, answer = self._connection.recv()
        except (EOFError, OSError):
            raise WorkerError(f"the process that ran {self._library} ended") from None
        if error is not None:
            raise WorkerError(error)
        return answer

    def close(self) -> None:
        self._process.kill()
        self._process.join()
        self._connection.close()
