"""A small, fast tensor library with pluggable backends."""

from math import e, inf, nan, pi
from typing import TYPE_CHECKING

from oarlock import _hooks, _lazy, _ops, _tensor, tensor
from oarlock._autograd.engine import grad
from oarlock._base.dtypes import (
    DType,
    bfloat16,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    uint8,
    uint16,
    uint32,
    uint64,
)
from oarlock._base.dtypes import bool_ as bool
from oarlock._base.grad_mode import enable_grad, is_grad_enabled, no_grad
from oarlock._base.include import get_include
from oarlock._base.places import (
    CPUPlace,
    CUDAPlace,
    CustomPlace,
    Place,
    get_device,
    is_compiled_with_cuda,
    is_compiled_with_custom_device,
    set_device,
    synchronize,
)
from oarlock._base.places import CUDAPlace as GPUPlace
from oarlock._base.threads import get_num_threads, set_num_threads
from oarlock._dispatch.choice import get_backend, set_backend, use_backend
from oarlock._dispatch.routing import FallbackWarning, NoKernelError
from oarlock._interchange.arrays import asarray, from_dlpack
from oarlock._native import AxisError, Shape, Tensor
from oarlock._ops.creation.assignment import *
from oarlock._ops.creation.containers import DenseTensor, SelectedRows
from oarlock._ops.creation.filled import *
from oarlock._ops.creation.random import *
from oarlock._ops.elementwise.arithmetic import *
from oarlock._ops.elementwise.complex_numbers import *
from oarlock._ops.elementwise.conversion import *
from oarlock._ops.elementwise.dtype_queries import can_cast, finfo, iinfo, isdtype, result_type
from oarlock._ops.elementwise.logic import *
from oarlock._ops.elementwise.maths import *
from oarlock._ops.indexing.gathering import *
from oarlock._ops.indexing.searching import *
from oarlock._ops.indexing.sets import *
from oarlock._ops.linalg.matmul import *
from oarlock._ops.linalg.products import *
from oarlock._ops.reductions.scans import *
from oarlock._ops.reductions.statistics import *
from oarlock._ops.shape.arrangement import *
from oarlock._ops.shape.queries import *
from oarlock._ops.shape.views import *
from oarlock._tensor.array_api import __array_namespace_info__

if TYPE_CHECKING:
    from oarlock import (
        amp,
        autograd,
        distributed,
        fft,
        introspect,
        jit,
        linalg,
        metric,
        nn,
        optimizer,
        plugin,
        regularizer,
        signal,
        static,
        testing,
    )
    from oarlock import io as io  # Not in `__all__`, where it would hide Python's own.
    from oarlock import onnx as onnx  # Nor this, which would hide the onnx package.
    from oarlock._base.modes import in_dynamic_mode
    from oarlock._dispatch.explain import Explanation, explain
    from oarlock._dispatch.profile import Profile, profile
    from oarlock._formats.checkpoints import load, save
    from oarlock._ops.creation.sampling import *
    from oarlock._ops.elementwise.closeness import *
    from oarlock._ops.elementwise.scaling import *
    from oarlock._ops.indexing.ranking import *
    from oarlock._ops.indexing.scattering import *
    from oarlock._ops.indexing.selecting import *
    from oarlock._ops.linalg.contraction import *
    from oarlock._ops.linalg.named_products import *
    from oarlock._ops.linalg.norms import *
    from oarlock._ops.reductions.summaries import *
    from oarlock._ops.shape.reshaping import *
    from oarlock._ops.shape.splitting import *
    from oarlock._static.operator import Operator
    from oarlock._static.program import disable_static, enable_static
    from oarlock.distributed._data_parallel import DataParallel
    from oarlock.nn._parameters import ParamAttr, create_parameter
else:
    __getattr__, __dir__ = _lazy.find, _lazy.names
del TYPE_CHECKING

__version__ = "0.1.0"
__array_api_version__ = _tensor.array_api.VERSIONS[-1]

newaxis = None

__all__ = [
    "AxisError",
    "CPUPlace",
    "CUDAPlace",
    "CustomPlace",
    "DType",
    "DataParallel",
    "DenseTensor",
    "Explanation",
    "FallbackWarning",
    "GPUPlace",
    "NoKernelError",
    "Operator",
    "ParamAttr",
    "Place",
    "Profile",
    "SelectedRows",
    "Shape",
    "Tensor",
    "__array_api_version__",
    "__array_namespace_info__",
    "amp",
    "asarray",
    "autograd",
    "bfloat16",
    "bool",
    "can_cast",
    "complex64",
    "complex128",
    "create_parameter",
    "disable_static",
    "distributed",
    "e",
    "enable_grad",
    "enable_static",
    "explain",
    "fft",
    "finfo",
    "float16",
    "float32",
    "float64",
    "from_dlpack",
    "get_backend",
    "get_default_dtype",
    "get_device",
    "get_include",
    "get_num_threads",
    "grad",
    "iinfo",
    "in_dynamic_mode",
    "inf",
    "int8",
    "int16",
    "int32",
    "int64",
    "introspect",
    "is_compiled_with_cuda",
    "is_compiled_with_custom_device",
    "is_grad_enabled",
    "isdtype",
    "jit",
    "linalg",
    "load",
    "metric",
    "nan",
    "newaxis",
    "nn",
    "no_grad",
    "optimizer",
    "pi",
    "plugin",
    "profile",
    "regularizer",
    "result_type",
    "save",
    "set_backend",
    "set_device",
    "set_num_threads",
    "signal",
    "static",
    "synchronize",
    "tensor",
    "testing",
    "uint8",
    "uint16",
    "uint32",
    "uint64",
    "use_backend",
]
__all__ += _ops.elementwise.arithmetic.__all__
__all__ += _ops.shape.arrangement.__all__
__all__ += _ops.creation.assignment.__all__
__all__ += _ops.elementwise.complex_numbers.__all__
__all__ += _ops.elementwise.conversion.__all__
__all__ += _ops.creation.filled.__all__
__all__ += _ops.indexing.gathering.__all__
__all__ += _ops.linalg.matmul.__all__
__all__ += _ops.elementwise.logic.__all__
__all__ += _ops.elementwise.maths.__all__
__all__ += _ops.linalg.products.__all__
__all__ += _ops.shape.queries.__all__
__all__ += _ops.creation.random.__all__
__all__ += _ops.reductions.statistics.__all__
__all__ += _ops.reductions.scans.__all__
__all__ += _ops.indexing.searching.__all__
__all__ += _ops.indexing.sets.__all__
__all__ += _ops.shape.views.__all__
__all__ += _tensor.deferred.FUNCTIONS

_hooks.install()
