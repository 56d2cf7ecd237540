"""The rules, in a file for each family. Importing this fills the table."""

from oarlock.onnx._export.ops import (  # noqa: F401
    arithmetic,
    complex_numbers,
    creation,
    indexing,
    linalg,
    logic,
    maths,
    nn,
    quantized,
    recurrence,
    reductions,
    shape,
    windows,
)
