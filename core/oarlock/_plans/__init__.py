"""Turning an optimised graph into instructions that the native runtime runs."""
