"""Ops on tensors that are held as small integers and scales."""
