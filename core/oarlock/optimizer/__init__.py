"""Optimizers, and in `lr` the schedules of their learning rates."""

from oarlock.optimizer import lr
from oarlock.optimizer._optimizer import Optimizer
from oarlock.optimizer._rules import SGD, Adam, AdamW, Momentum

__all__ = ["SGD", "Adam", "AdamW", "Momentum", "Optimizer", "lr"]
