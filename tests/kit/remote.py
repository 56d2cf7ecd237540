"""A plugin with a device. Its second backend runs each op by a visit to the host."""

from pathlib import Path

import oarlock as ol
from oarlock import introspect
from oarlock.plugin import hookimpl


def _on_host(operand):
    if isinstance(operand, list | tuple):
        return list(map(_on_host, operand))
    return None if operand is None else ol.asarray(operand.numpy(), device="cpu")


def _visiting(info):
    def kernel(*operands, **attributes):
        arguments = dict(zip(info.operands, map(_on_host, operands), strict=True))
        if "device" in info.function.__wrapped__.__annotations__:
            arguments["device"] = "cpu"
        with ol.use_backend("cpu_cpp"):
            result = info.function(**arguments, **attributes)
        return tuple(item.to("remote") for item in result) if info.results else result.to("remote")

    return kernel


@hookimpl
def oarlock_register(registry):
    native = registry.backend("remote", place="remote", role="default")
    native.load_library(Path(__file__).with_name("libremote.so"))
    visitor = registry.backend("visitor", place="remote")
    for info in introspect.ops():
        if info.needs_kernel:
            visitor.kernel(info.name, strided=True)(_visiting(info))
