"""Penalties for an optimizer's `weight_decay`, or a ParamAttr's `regularizer`."""

from oarlock._tensor.settings import L1Decay, L2Decay, WeightDecayRegularizer

__all__ = ["L1Decay", "L2Decay", "WeightDecayRegularizer"]
