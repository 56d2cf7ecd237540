"""What a backend's author needs. docs/backends.md shows a whole plugin."""

from oarlock._dispatch.backend import Backend, Registry, TensorSpec
from oarlock._dispatch.discovery import register
from oarlock._dispatch.hooks import hookimpl

__all__ = ["Backend", "Registry", "TensorSpec", "hookimpl", "register"]
