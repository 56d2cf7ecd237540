"""Ops that select, scatter, order or find elements."""
