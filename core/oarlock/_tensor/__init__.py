"""The members of Tensor that are written in Python."""
