"""What `install` changes on classes that oarlock and Paddle code share."""

from collections.abc import Mapping

from oarlock.paddle._arguments import Function
from oarlock.paddle._members import layer_arguments, layer_attributes, layers, tensors


def install(functions: Mapping[str, Function], methods: set[str]) -> None:
    tensors.install(functions, methods)
    layers.install()
    layer_attributes.install()
    layer_arguments.install()
