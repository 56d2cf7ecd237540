"""The place "opencl": any device that has an OpenCL driver."""

from oarlock.plugin import Backend, Limits, Registry, hookimpl


@hookimpl
def oarlock_register(registry: Registry) -> None:
    registry.backend("opencl", place="opencl", role="default", setup=set_up)


def set_up(backend: Backend) -> str | None:
    """Runs on first use, so that other processes do not pay for these imports."""
    from oarlock_opencl import device, elementwise, images, indexing, products, reductions

    for family in (elementwise, images, indexing, products, reductions):
        family.add_kernels(backend)
    if not (found := device.all_devices()):
        return "no OpenCL driver offers a device; on Debian, pocl-opencl-icd is one for the CPU"
    backend.details["devices"] = ", ".join(item.name for item in found)
    backend.limits = Limits(flushes_subnormals=not all(map(device.keeps_subnormals, found)))
    backend.provide_place(device.open_device)
    return None
