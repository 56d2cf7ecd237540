"""Ops that compute each element from the same position of their operands."""
