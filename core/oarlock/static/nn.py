"""Branches and loops that work both eagerly and in programs."""

from oarlock._static.control_flow import cond, while_loop

__all__ = ["cond", "while_loop"]
