"""What a backend's author needs. docs/writing-a-backend.md is the guide."""

from oarlock._declare.parameters import OwnDType
from oarlock._dispatch.backend import Backend, Registry
from oarlock._dispatch.discovery import register, registry
from oarlock._dispatch.graph_view import Graph, Node, Value
from oarlock._dispatch.hooks import hookimpl
from oarlock._dispatch.limits import Limits
from oarlock._dispatch.python_kernels import TensorSpec, kept
from oarlock._dispatch.python_places import Device

__all__ = [
    "Backend",
    "Device",
    "Graph",
    "Limits",
    "Node",
    "OwnDType",
    "Registry",
    "TensorSpec",
    "Value",
    "hookimpl",
    "kept",
    "register",
    "registry",
]
