"""Neural networks."""

from oarlock.nn import functional

__all__ = ["functional"]
