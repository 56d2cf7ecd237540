"""The paths of Paddle's source tree that programs import from."""

import sys
from types import ModuleType

import oarlock as ol
from oarlock.paddle import _framework, _install, amp, device, jit, nn, optimizer, static, utils
from oarlock.paddle._arguments import module_of
from oarlock.paddle.nn import _base_classes, _layers


def table() -> dict[str, list[ModuleType]]:
    """Return the modules whose names each path has, in the form that `add_paths` takes."""
    root = sys.modules[_install.ROOT]
    named = {name: getattr(root, name) for name in root.__all__}
    functions = module_of(**{key: x for key, x in named.items() if not isinstance(x, ModuleType)})
    internals, layers = [functions, _framework.internals], [nn, _base_classes]
    return {
        # These can be imported, but have nothing.
        **{name: [] for name in ("_C_ops", "_legacy_C_ops", "incubate", "profiler")},
        "_typing": [_framework.annotations],
        "amp auto_cast grad_scaler": [amp],
        "autograd py_layer": [ol.autograd],
        "base core data_feeder dygraph framework layer_helper param_attr": internals,
        "common_ops_import": internals,
        "base.dygraph base": internals,
        "device.cuda": [device.cuda],
        "framework core io random": internals,
        "incubate.nn": [module_of(FusedLinear=_layers.FusedLinear)],
        "io dataloader reader": [ol.io],
        "io.dataloader batch_sampler collate dataset sampler": [ol.io],
        "jit api": [jit],
        "metric metrics": [ol.metric],
        "nn clip loss": [nn],
        "nn.functional activation common conv input loss norm pooling vision": [nn.functional],
        "nn.initializer assign constant kaiming normal uniform xavier": [nn.initializer],
        """nn.layer activation common container conv distance layers loss norm pooling rnn
        transformer vision""": layers,
        "nn.utils spectral_norm_hook weight_norm_hook": [ol.nn.utils],
        "optimizer adam adamw momentum optimizer sgd": [optimizer],
        "regularizer": [ol.regularizer],
        "signal": [ol.signal],
        "static.amp": [static.amp],
        "static.nn": [static.nn],
        """tensor attribute creation einsum linalg logic manipulation math random search
        stat""": [functions, ol.tensor],
        "utils.download": [utils.download],
        "utils.unique_name": [utils.unique_name],
    }
