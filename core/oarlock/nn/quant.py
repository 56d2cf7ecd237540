"""Holding a model's weights in few bits."""

from oarlock.nn._quantizing import quantize

__all__ = ["quantize"]
