"""Ops that stand for several others. A plan uses one where the chosen backend has a kernel."""
