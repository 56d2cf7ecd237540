"""`fused_map`, which runs the other kernels one after another."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from oarlock.plugin import Backend
from oarlock_numpy._support import Array, Kernels, np, quiet

_WORDS = {"none": None, "true": True, "false": False}


class _Stage(NamedTuple):
    op: str
    dtype: str
    operands: list[int | None]
    attributes: dict[str, Any]


def _value(word: str) -> Any:
    if word in _WORDS:
        return _WORDS[word]
    return int(word) if word.lstrip("-").isdigit() else float(word)


def _stages(program: str) -> Iterator[_Stage]:
    for text in program.split("; "):
        op, dtype, *words = text.split(" ")
        operands = [_value(word.lstrip("%")) for word in words if "=" not in word]
        named = (word.split("=") for word in words if "=" in word)
        yield _Stage(op, dtype, operands, {name: _value(word) for name, word in named})


def _numpy_dtype(name: str) -> Any:
    if name != "bfloat16":
        return np.dtype(name)
    import ml_dtypes

    return np.dtype(ml_dtypes.bfloat16)


def register(backend: Backend, kernels: Kernels) -> None:
    def decline(operands: object, *, program: str, dtype: object) -> str | None:
        missing = [stage.op for stage in _stages(program) if stage.op not in kernels]
        return f"it has no kernel for {missing[0]}" if missing else None

    def fused_map(operands: list[Array], *, program: str, dtype: object) -> Array:
        registers = list(operands)
        for op, result, sources, attributes in _stages(program):
            if op == "astype":
                attributes["dtype"] = _numpy_dtype(result)
            given = [None if source is None else registers[source] for source in sources]
            registers.append(np.asarray(kernels[op](*given, **attributes)))
        return registers[-1]

    backend.kernel("fused_map", strided=True, decline=decline)(quiet(fused_map))
