"""Ending the whole job with a failing status."""

import os
import socket
import sys
import time
from contextlib import suppress

from oarlock.distributed import _mpi

_LAUNCHERS_TIMEOUT = 10


def abort_the_job() -> None:
    for stream in (sys.stdout, sys.stderr):
        with suppress(Exception):
            stream.flush()
    time.sleep(0.2)  # The launcher drops output that it has not yet forwarded.
    if _mpi.is_running(mpi := _mpi.imported()):
        mpi.COMM_WORLD.Abort(1)
    else:
        with suppress(OSError, KeyError, ValueError):  # No launcher answers, or none is named.
            _abort_through_pmi()


def _abort_through_pmi() -> None:
    """Speak PMI-1 to MPICH's launcher, since starting MPI would wait for every rank.

    To exit or to die of a signal is not enough. The launcher overlooks the first, and the second
    too if the rank has a wrapper, or is not yet a zombie when its pipes close.
    """
    if descriptor := os.environ.get("PMI_FD"):
        greeting = "cmd=init pmi_version=1 pmi_subversion=1\n"
        connection = socket.socket(fileno=os.dup(int(descriptor)))
        connection.settimeout(_LAUNCHERS_TIMEOUT)
    else:
        greeting = f"cmd=initack pmiid={os.environ['PMI_ID']}\n"
        host, _, port = os.environ["PMI_PORT"].rpartition(":")
        connection = socket.create_connection((host, int(port)), _LAUNCHERS_TIMEOUT)
    with connection, connection.makefile("rb") as replies:
        connection.sendall(greeting.encode())
        replies.readline()
        connection.sendall(b"cmd=abort exitcode=1\n")
        replies.read()  # Closing with replies unread could reset the connection and lose that.
