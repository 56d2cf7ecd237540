"""The samples of a plugin's op, which give their arguments as dicts."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

from oarlock._base.dtypes import DType, int64
from oarlock._base.places import HOST
from oarlock._declare.parameters import OpParameter, ParameterKind, Signature
from oarlock._declare.samples import Inputs, Sample, Sampler, Shape
from oarlock._interchange.arrays import asarray
from oarlock._native import Tensor

Arguments: TypeAlias = Mapping[str, Any]
Samples: TypeAlias = Callable[[Callable[..., Tensor], Shape], Iterable[Arguments]]


class ExpectedValues:
    """Calls that are written out, with lists or arrays for tensors, and their right results."""

    def __init__(self, signature: Signature, cases: Iterable[tuple[Arguments, Any]]) -> None:
        self._signature = signature
        self._parameters = {item.name: item for item in signature.parameters}
        self.cases = list(cases)
        for case in self.cases:
            if not isinstance(case, tuple | list) or len(case) != 2:
                raise TypeError(
                    f"{signature.name}: expected must hold pairs of arguments and a result"
                )
            _as_sample(signature, case[0])

    def in_dtype(self, dtype: DType) -> list[tuple[Arguments, Any]]:
        """Return the cases whose promoted operands this dtype can hold."""
        return [
            (arguments, result)
            for arguments, result in self.cases
            if all(
                _can_hold(dtype, value)
                for name, value in arguments.items()
                if self._parameters[name].is_promoted and value is not None
            )
        ]

    def samples(self, make: Inputs, shape: Shape) -> Iterator[Sample]:
        def tensor(parameter: OpParameter, value: Any) -> Tensor:
            if parameter.own_dtypes:
                return make.given(value, _own_dtype(parameter, asarray(value, device=HOST).dtype))
            return make.given(value, int64 if parameter.kind is ParameterKind.INDICES else None)

        def argument(parameter: OpParameter, value: Any) -> Any:
            kind = parameter.kind
            is_scalar = kind is not ParameterKind.TENSOR and isinstance(
                value, int | float | complex
            )
            if value is None or is_scalar or kind > ParameterKind.INDICES:
                return value
            if kind is ParameterKind.TENSOR_LIST:
                return [tensor(parameter, item) for item in value]
            return tensor(parameter, value)

        for written, _ in self.in_dtype(make.dtype):
            made = {
                name: argument(self._parameters[name], value) for name, value in written.items()
            }
            yield _as_sample(self._signature, made)


def sampler_for(
    signature: Signature, samples: Samples | None, expected: ExpectedValues, is_elementwise: bool
) -> Sampler:
    if samples is not None:
        if not callable(samples):
            raise TypeError(f"{signature.name}: samples must be a function, got {samples!r}")
        return lambda make, shape: (_as_sample(signature, item) for item in samples(make, shape))
    required = [item for item in signature.parameters if item.required]
    needs_more = any(item.kind > ParameterKind.TENSOR_OR_SCALAR for item in required)
    if expected.cases and (needs_more or not is_elementwise):
        return expected.samples
    if needs_more:
        raise TypeError(f"{signature.name} needs samples, since it requires more than tensors")
    return lambda make, shape: [
        _as_sample(
            signature,
            {item.name: make.in_dtype(_own_dtype(item, make.dtype))(shape) for item in required},
        )
    ]


def _own_dtype(parameter: OpParameter, preferred: DType) -> DType:
    allowed = parameter.own_dtypes or [preferred]
    return preferred if preferred in allowed else allowed[0]


def _as_sample(signature: Signature, arguments: Arguments) -> Sample:
    """Pass the leading operands by position, as the core's samples do."""
    known = [item.name for item in signature.parameters]
    required = {item.name for item in signature.parameters if item.required}
    if not isinstance(arguments, Mapping) or not required <= set(arguments) <= set(known):
        raise TypeError(
            f"{signature.name}: a sample must be a dict of arguments for ({', '.join(known)}), "
            f"got {list(arguments) if isinstance(arguments, Mapping) else type(arguments).__name__}"
        )
    positional, rest = [], dict(arguments)
    for item in signature.parameters[: signature.positional_count]:
        if not item.is_operand or item.name not in rest:
            break
        positional.append(rest.pop(item.name))
    return Sample(tuple(positional), rest)


def _can_hold(dtype: DType, values: Any) -> bool:
    import numpy as np

    if isinstance(values, list | tuple):
        return all(_can_hold(dtype, item) for item in values)
    values = np.asarray(values)
    if dtype.kind == "complex" or values.dtype.kind == "c":
        return dtype.kind == "complex"
    with np.errstate(invalid="ignore"):
        return dtype.kind == "float" or np.array_equal(values.astype(dtype.name), values)
