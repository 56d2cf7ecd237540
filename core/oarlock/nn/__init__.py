"""Neural networks."""

from oarlock.nn import functional, initializer

__all__ = ["functional", "initializer"]
