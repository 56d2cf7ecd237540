"""oarlock with the names, meanings and import paths of Paddle 3.3. See `install`."""

import oarlock as _ol
from oarlock.paddle import (
    _arguments,
    _framework,
    _install,
    _members,
    _paths,
    _pickles,
    amp,
    device,
    distributed,
    distribution,
    fft,
    jit,
    linalg,
    nn,
    optimizer,
    static,
    utils,
    version,
)
from oarlock.paddle._functions import creation as _creation
from oarlock.paddle._functions import in_place as _in_place
from oarlock.paddle._functions import indexing as _indexing
from oarlock.paddle._functions import maths as _maths
from oarlock.paddle._functions import meanings as _meanings
from oarlock.paddle._functions import shapes as _shapes
from oarlock.paddle._functions import statistics as _statistics

__all__ = [
    "amp",
    "device",
    "distributed",
    "distribution",
    "fft",
    "install",
    "jit",
    "linalg",
    "nn",
    "optimizer",
    "static",
    "utils",
    "version",
]
__version__ = version.full_version


def install() -> None:
    """Make `import paddle` give this module, and give tensors and layers Paddle's members.

    It lasts for the process, and changes `oarlock.Tensor` too: `x.var()` then divides by n - 1,
    and `x += y` makes a new tensor.
    """
    if not _install.is_installed():
        _install.take_paddles_name()
        _members.install({name: globals()[name] for name in __all__}, _methods)


_of_tensors = _meanings, _shapes, _indexing, _maths, _statistics
_arguments.export(globals(), _ol, *_of_tensors, _creation, _pickles, _framework, _framework.dtypes)
_writers = _in_place.variants_of(globals()) | {"softmax": nn.functional.softmax}
_arguments.publish(globals(), _writers)
_methods = {*_writers, *(name for module in _of_tensors for name in module.__all__)}
_install.add_paths(_paths.table())
