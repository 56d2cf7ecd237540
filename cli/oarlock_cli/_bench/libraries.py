"""The libraries that can be timed, and moving values into and out of each."""

import importlib
import importlib.util
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

OURS = "oarlock"
PEERS = ("numpy", "torch", "paddle")
_PEERS_ON = {"cpu": PEERS, "gpu": ("torch",)}
_BFLOAT16 = np.dtype(ml_dtypes.bfloat16)


class DTypeName(NamedTuple):
    """A picklable dtype, to send to a library's process."""

    name: str


def installed_peers(place: str) -> list[str]:
    return [name for name in _PEERS_ON.get(place, ()) if importlib.util.find_spec(name)]


def why_absent(peer: str, place: str) -> str:
    is_wanted = peer in _PEERS_ON.get(place, ())
    return "it is not installed" if is_wanted else f"it is no peer on the {place}"


def _dtype_name(tensor: Any) -> str:
    return str(tensor.dtype).rpartition(".")[2]


class Library:
    """The namespace of an expression: `xp` is the library and `F` its `nn.functional`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.module: Any = importlib.import_module(name)
        self.names = {"xp": self.module, "random": np.random.default_rng(0)}
        if name != "numpy":
            self.names["F"] = self.module.nn.functional

    def read(self, result: Any) -> list[Any]:
        """Return an op's one or several results as NumPy arrays of the same dtypes."""
        return list(map(self._as_array, result if isinstance(result, tuple | list) else [result]))

    def _as_array(self, tensor: Any) -> Any:
        if self.name in (OURS, "numpy"):
            return np.asarray(tensor)
        if _dtype_name(tensor) == "bfloat16":  # Which NumPy has only by way of ml_dtypes.
            return self._as_array(tensor.to(self.module.float32)).astype(_BFLOAT16)
        return tensor.numpy(force=True) if self.name == "torch" else tensor.numpy()

    def choose_place(self, place: str, has_operands: bool) -> None:
        """Set the device on which creation ops allocate."""
        if self.name == OURS:
            self.module.set_device(place)
        elif self.name == "torch" and place == "gpu":
            # A default device slows each of PyTorch's calls, so it is set only where it must be.
            self.module.set_default_device(None if has_operands else "cuda")

    def adopt(self, value: Any, place: str) -> Any:
        """Copy an input into this library's own type and memory, in the same dtype."""
        if isinstance(value, DTypeName):
            return self._dtype(value.name)
        if isinstance(value, list):
            return [self.adopt(item, place) for item in value]
        if not isinstance(value, np.ndarray):
            return value
        if self.name == "numpy":
            return np.array(value)
        dtype = self._dtype(value.dtype.name)
        if value.dtype == _BFLOAT16 and self.name != OURS:
            return self.adopt(value.astype(np.float32), place).to(dtype)
        if self.name == "torch":
            return self.module.tensor(value, device="cuda" if place == "gpu" else place)
        tensor = self.module.to_tensor(value, place=place)
        if tensor.dtype != dtype:  # Paddle takes the bits of uint16 for bfloat16.
            raise TypeError(f"it reads {value.dtype.name} as {_dtype_name(tensor)}")
        return tensor

    def _dtype(self, name: str) -> Any:
        if self.name == "numpy":
            return np.dtype(name)
        if not hasattr(self.module, name):
            raise TypeError(f"it has no {name}")
        return getattr(self.module, name)
