"""cpu_cpp: SIMD, threaded C++ kernels, and the default on the CPU."""

import os

from oarlock.plugin import Registry, hookimpl
from oarlock_cpu import _processor

__all__ = ["oarlock_register"]


def _kernel_libraries(isa: str) -> list[str]:
    # In an editable install, what is compiled lies apart from the package's sources.
    folder = os.path.dirname(_processor.__file__)
    return [os.path.join(folder, f"libkernels_{name}.so") for name in (isa, "linalg")]


@hookimpl
def oarlock_register(registry: Registry) -> None:
    supported = _processor.instruction_sets()
    isa = os.environ.get("OARLOCK_CPU_ISA", "").strip().lower() or supported[-1]
    problem = None
    if isa not in supported:
        problem = f"OARLOCK_CPU_ISA must be one of {', '.join(supported)} here, got {isa!r}"
        isa = supported[0]
    backend = registry.backend(
        "cpu_cpp",
        place="cpu",
        role="default",
        unavailable=problem,
        details={"isa": isa, "supported_isas": " ".join(supported)},
    )
    for path in _kernel_libraries(isa):
        backend.load_library(path, check=False)  # The tests check it, to spare every process.
