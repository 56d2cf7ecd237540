"""Tensors from and to Python data, NumPy and DLPack."""
