"""Optimizers, and in `lr` the schedules of their learning rates."""

from oarlock.optimizer import lr
from oarlock.optimizer._optimizer import Optimizer
from oarlock.optimizer._rules import SGD, Adagrad, Adam, AdamW, Momentum, RMSProp

__all__ = ["SGD", "Adagrad", "Adam", "AdamW", "Momentum", "Optimizer", "RMSProp", "lr"]
