"""A device whose kernels do nothing, which shows what oarlock itself costs."""

import itertools

import oarlock as ol
from oarlock import plugin
from oarlock._ops.primitives import PRIMITIVES

_serial = itertools.count()


class IdleMemory:
    def allocate(self, size):
        return 2**62

    def free(self, address, size):
        pass

    def upload(self, address, data):
        pass

    def download(self, address, size):
        return bytes(size)

    def synchronize(self):
        pass


def _idle(*operands, out, **attributes):
    pass


def idle_device(counts=None, strided=True):
    """Return the place of a new device with the primitives alone. It may count what it is asked."""

    def counted(name, function):
        def call(*args):
            counts[name] += 1
            return function(*args)

        def kernel(*operands, out, **attributes):
            counts[name] += 1

        return function if counts is None else kernel if function is _idle else call

    memory = IdleMemory()
    for name in ("allocate", "upload", "download"):
        setattr(memory, name, counted(name, getattr(memory, name)))
    kind = f"idle{next(_serial)}"
    backend = plugin.registry.backend(kind, place=kind, role="default")
    backend.provide_place(lambda index: memory)
    for op, dtypes in PRIMITIVES.items():
        backend.kernel(op, dtypes=dtypes, strided=strided or op == "clone")(
            counted("launch", _idle)
        )
    return ol.CustomPlace(kind)
