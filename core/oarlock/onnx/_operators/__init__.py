"""ONNX's operators as calls of ops, by family. Importing a module registers its operators.

Those that are not here run as the standard's function bodies. A parameter has the name of the input
or attribute that it takes: `_import/signatures.py` says how they are bound.
"""

from oarlock.onnx._operators import (  # noqa: F401
    attention,
    control_flow,
    convolution,
    creation,
    detection,
    elementwise,
    indexing,
    learning,
    microsoft,
    microsoft_attention,
    microsoft_quantized,
    normalisation,
    pooling,
    products,
    quantized,
    recurrent,
    reductions,
    resizing,
    sampling,
    sequences,
    shapes,
    signals,
)
