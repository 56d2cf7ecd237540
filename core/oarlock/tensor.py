"""Tensor arrays: lists of tensors that static programs can hold too."""

from oarlock._ops.creation.assignment import array_length, array_read, array_write, create_array

__all__ = ["array_length", "array_read", "array_write", "create_array"]
