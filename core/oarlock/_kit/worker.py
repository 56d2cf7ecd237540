"""Checking kernels in a subprocess, to survive crashes and hangs.

A worker writes each case to a file before it runs it, and sets an alarm whose default action kills
the process. Both work without the parent's polling or the kernel's cooperation.
"""

import os
import pickle
import signal
import subprocess
import sys
import tempfile
from multiprocessing.connection import Connection, Pipe

from oarlock._base.threads import get_num_threads
from oarlock._dispatch.discovery import find_backend
from oarlock._kit.case import Case
from oarlock._kit.kernel import Task, check_kernel
from oarlock._kit.report import Fault, KernelReport

_MAIN = "from oarlock._kit.worker import serve; serve()"
_LEAST_SECONDS_TO_START = 120
_STDERR = 2


class CannotStart(Exception):
    """A worker failed before its first case."""


class Worker:
    """Starts its process on demand, and again after a fault that may have corrupted it."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._process: subprocess.Popen[bytes] | None = None

    def begin(self, task: Task) -> None:
        """Send a task. `connection` becomes readable when `finish` has its result."""
        if self._process is None:
            self._start()
        self._journal.truncate(0)
        try:
            self.connection.send(task)
        except ConnectionError:  # It died while idle, perhaps in a thread that a kernel left.
            self.stop()
            self.begin(task)

    def finish(self) -> KernelReport:
        try:
            answer: KernelReport | CannotStart = self.connection.recv()
        except (EOFError, ConnectionError):
            answer = self._report_death()
        if isinstance(answer, CannotStart):
            raise answer
        if answer.fault not in (None, "wrong"):
            self.stop()
        return answer

    def stop(self) -> None:
        if self._process is not None:
            self._process.kill()
            self._process.wait()
            self._process = None
            self.connection.close()
            self._journal.close()

    def _start(self) -> None:
        self._journal = tempfile.TemporaryFile(buffering=0)  # noqa: SIM115 (`stop` closes it.)
        self.connection, theirs = Pipe()
        descriptors = theirs.fileno(), self._journal.fileno()
        inherited = {
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
            "OARLOCK_NUM_THREADS": str(get_num_threads()),
        }
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-c", _MAIN, *map(str, (*descriptors, self._timeout))],
                stdin=subprocess.DEVNULL,
                stdout=_STDERR,  # What a kernel prints must not mix with a report.
                pass_fds=descriptors,
                # The reference's idle BLAS threads would spin on the kernels' cores.
                env={"OPENBLAS_NUM_THREADS": "1"} | os.environ | inherited,
            )

    def _report_death(self) -> KernelReport | CannotStart:
        assert self._process is not None
        status = self._process.wait()
        fault: Fault = "crash"
        if status == -signal.SIGALRM:
            fault, message = "hang", f"it did not finish in {self._timeout:g} seconds"
        elif status < 0:
            message = f"the process was killed by signal {-status} ({signal.strsignal(-status)})"
        else:
            message = f"the process exited with status {status}"
        if not (noted := os.pread(self._journal.fileno(), 4096, 0)):
            return CannotStart(f"a worker could not load it: {message}")
        case = pickle.loads(noted)
        return KernelReport(case.op, case.dtype, "failed", fault=fault, message=message, case=case)


def serve() -> None:
    connection, journal = Connection(int(sys.argv[1])), int(sys.argv[2])
    timeout = float(sys.argv[3])
    os.set_inheritable(connection.fileno(), False)  # The parent detects our death when this closes.
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent ends its workers.
    signal.signal(signal.SIGALRM, signal.SIG_DFL)

    def announce(case: Case) -> None:
        os.pwrite(journal, pickle.dumps(case), 0)
        signal.setitimer(signal.ITIMER_REAL, timeout)

    try:
        while True:
            task = connection.recv()
            signal.setitimer(signal.ITIMER_REAL, max(timeout, _LEAST_SECONDS_TO_START))
            answer = _refusal(task.backend) or check_kernel(task, announce)
            signal.setitimer(signal.ITIMER_REAL, 0)
            connection.send(answer)
    except (EOFError, ConnectionError):  # The parent has gone.
        return


def _refusal(backend: str) -> CannotStart | None:
    try:
        reason = find_backend(backend).unavailable
    except ValueError as error:
        reason = f"{error}. A backend that is not installed needs jobs=0"
    return CannotStart(f"a worker could not load it: {reason}") if reason else None
