"""What a backend's author needs. docs/backends.md is the guide."""

from oarlock._declare.parameters import OwnDType
from oarlock._dispatch.backend import Backend, Registry
from oarlock._dispatch.discovery import register, registry
from oarlock._dispatch.hooks import hookimpl
from oarlock._dispatch.python_kernels import TensorSpec
from oarlock._dispatch.python_places import Device

__all__ = [
    "Backend",
    "Device",
    "OwnDType",
    "Registry",
    "TensorSpec",
    "hookimpl",
    "register",
    "registry",
]
