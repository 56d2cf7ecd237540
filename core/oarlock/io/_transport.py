"""Carrying a worker's replies to the training process."""

import mmap
import os
import pickle
from multiprocessing import reduction
from multiprocessing.connection import Connection
from typing import Any

_LEAST_SHARED_BYTES = 1 << 16


def send_pickled(connection: Connection, data: bytes, may_share: bool) -> None:
    """Shared memory has no name, so it is freed however the two processes end."""
    if not may_share or len(data) < _LEAST_SHARED_BYTES or not hasattr(os, "memfd_create"):
        connection.send_bytes(data)
        return
    with open(os.memfd_create("oarlock batch"), "wb") as memory:
        memory.write(data)
        memory.flush()
        connection.send_bytes(b"")
        reduction.send_handle(connection, memory.fileno(), os.getppid())


def receive_pickled(connection: Connection) -> bytes | mmap.mmap:
    if data := connection.recv_bytes():
        return data
    with open(reduction.recv_handle(connection), "rb") as memory:
        return mmap.mmap(memory.fileno(), 0, access=mmap.ACCESS_READ)


def pickled(value: Any) -> bytes:
    return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
