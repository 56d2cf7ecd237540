"""The `op` decorator, and the catalog of what it has declared."""

import functools
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, TypeAlias, TypeVar, cast, get_args

from oarlock import _native
from oarlock._base.dtypes import DType, DTypeKind, DTypeLike, as_dtype
from oarlock._base.messages import unknown_name
from oarlock._base.places import HOST, PlaceLike, as_place
from oarlock._declare.accuracy import Accuracy, default_accuracy
from oarlock._declare.dtype_rules import DTypeRule
from oarlock._declare.gradients import ComplexGradient, Gradient, GradientRules, read_gradient
from oarlock._declare.parameters import ParameterKind, Signature, read_signature
from oarlock._declare.samples import Extremes, Inputs, Layout, Raises, Sample, Sampler
from oarlock._native import Op, Tensor

Function = TypeVar("Function", bound=Callable[..., Any])

# The native shape rules. core/native/rules says what each checks, and what kernels then get.
KernelRule: TypeAlias = Literal[
    "elementwise", "conversion", "given_shape", "reduction", "extreme", "position", "along_axis",
    "comparison", "take", "scatter", "concat", "matmul", "linear",
]  # fmt: skip
KernelFreeRule: TypeAlias = Literal[
    "uninitialised", "reshape", "expand_dims", "squeeze", "permutation", "matrix_transpose",
    "broadcast_to", "flip", "real_part", "imaginary_part",
]  # fmt: skip
# Takes the operands' shapes by position and the attributes by keyword, as a kernel would. Gives
# a shape, or one for each of several results.
PythonRule: TypeAlias = Callable[..., Sequence[int] | Sequence[Sequence[int]]]
UsualShape: TypeAlias = Literal["convolution", "convolution_nhwc", "borders", "states"]


@dataclass(frozen=True, eq=False)
class OpInfo:
    """A declared op. Its kernels take `operands` by position and `attributes` by keyword.

    `results` names its results if it has several, which its kernels give as a tuple. `own_dtypes`
    gives the dtypes of each operand that keeps its own, and `choices` the values of each string
    attribute that has a fixed set.
    """

    name: str
    function: Callable[..., Tensor] = field(repr=False)
    operands: tuple[str, ...]
    attributes: tuple[str, ...]
    results: tuple[str, ...]
    dtypes: tuple[DType, ...] = field(repr=False)
    own_dtypes: Mapping[str, tuple[DType, ...]] = field(repr=False)
    choices: Mapping[str, tuple[str, ...]] = field(repr=False)
    needs_kernel: bool  # False for views and `empty`, which the core answers itself.
    decomposition: Callable[..., Tensor] | None = field(repr=False)
    _sampler: Sampler = field(repr=False)
    _gradient: GradientRules = field(repr=False)
    _accuracy: Accuracy = field(repr=False)
    _raises: Raises | None = field(repr=False)
    _is_costly: bool = field(repr=False)
    _shape_rule: KernelRule | KernelFreeRule | PythonRule = field(repr=False)
    _is_fused: bool = field(repr=False)
    _run_time_attributes: tuple[str, ...] = field(repr=False)

    @property
    def _is_elementwise(self) -> bool:
        return self._shape_rule == "elementwise"

    @property
    def _is_view(self) -> bool:
        """Whether its result shares the memory of its one operand, where the strides allow."""
        return not self.needs_kernel and bool(self.operands)

    def samples(
        self,
        dtype: DTypeLike,
        shape: Sequence[int],
        *,
        layout: Layout = "contiguous",
        extremes: Extremes = False,
        device: PlaceLike = HOST,
    ) -> Iterator[Sample]:
        """Yield seeded, valid arguments for `function`, the most typical first.

        `shape` is that of the main operand; there are no samples if the op cannot take it.
        `extremes` mixes in NaN, infinities, signed zeros and the ends of an integer dtype.
        The calls run on `device`, whatever `set_device` has chosen.
        """
        return self._sampled(self._sampler, dtype, shape, layout, extremes, device)

    def _sampled(
        self,
        sampler: Sampler,
        dtype: DTypeLike,
        shape: Sequence[int],
        layout: Layout,
        extremes: Extremes,
        device: PlaceLike,
        seed: int = 0,
    ) -> Iterator[Sample]:
        place = as_place(device)
        kinds = self._gradient.kinds
        placed = {name: str(place) for name, kind in kinds.items() if kind is ParameterKind.PLACE}
        made = sampler(Inputs(as_dtype(dtype), layout, extremes, place, seed), tuple(shape))
        return (Sample(args, kwargs | placed) for args, kwargs in made)


class OnDevices(NamedTuple):
    """A decomposition that applies off the host alone, to dtypes of these kinds."""

    kinds: Sequence[DTypeKind]
    decomposition: Callable[..., Tensor]


class _Ops(dict[str, OpInfo]):
    def __missing__(self, name: str) -> OpInfo:
        return FUNCTION_OPS[name]


# The ops that stand for composed functions. Each is declared on first use, and is not listed.
FUNCTION_OPS: dict[str, OpInfo] = {}
# These three are complete only after `declare_all`.
OPS: dict[str, OpInfo] = _Ops()
DEVICE_DECOMPOSITIONS: dict[str, OnDevices] = {}
# What each public name calls: ops, their aliases, and functions composed of them.
FUNCTIONS: dict[str, Callable[..., Any]] = {}
OPERATORS: dict[str, Op] = {}

_declarer: Callable[[], None]
_function_op: Callable[[str], OpInfo | None]


def set_declarers(
    declarer: Callable[[], None], function_op: Callable[[str], OpInfo | None]
) -> None:
    """Supply `declare_all`, and what declares one of FUNCTION_OPS. They need later packages."""
    global _declarer, _function_op
    _declarer, _function_op = declarer, function_op


def declare_all() -> None:
    """Declare the ops whose families nothing has imported yet."""
    _declarer()


def op(
    dtypes: DTypeRule,
    shape: KernelRule | KernelFreeRule | PythonRule,
    samples: Sampler,
    *,
    usual_shape: UsualShape | None = None,
    gradient: Gradient | tuple[Gradient, ...] | None = None,
    complex_gradient: ComplexGradient = "holomorphic",
    decomposition: Callable[..., Any] | None = None,
    accuracy: Accuracy | None = None,
    raises: Raises | None = None,
    costly: bool = False,
    fused: bool = False,
    run_time: Collection[str] = (),
    operator: str | None = None,
    method: bool = True,
    aliases: Mapping[str, str] = {},
    consumed: Collection[str] = (),
    gathers_ints: bool = False,
    is_for_function: bool = False,
) -> Callable[[Function], Function]:
    """Declare an op from a function that has only a signature and a docstring.

    usual_shape: a native short path for a shape rule in Python, which new lengths then skip.
    gradient: see gradients.py. With neither it nor a decomposition, a backward pass raises.
    complex_gradient: how its formulas serve complex numbers; see there too.
    decomposition: the op in terms of others. It takes what a kernel takes, as tensors, and runs
        wherever the op has no kernel.
    accuracy: see accuracy.py, which also gives the default.
    raises: the values that its kernels must refuse.
    costly: whether its time grows so much faster than its operands that checks keep them small.
    fused: whether it stands for the ops of its decomposition. It then never falls back whole, which
        would pass over the chosen backend's kernels for those.
    run_time: the attributes, beside `shape`, that a graph may compute from its open lengths.
    operator: the special method that it implements, such as "add" for `+` and `+=`.
    method: whether Tensor gets it, if its first parameter is a tensor.
    aliases: for a parameter, the other keyword that is accepted.
    consumed: attributes that the shape rule uses up, so that kernels do not get them.
    gathers_ints: lets `f(x, 2, 3)` mean `f(x, (2, 3))`.
    is_for_function: whether it is one of FUNCTION_OPS, whose name stays the function's.

    An op that is annotated to return a NamedTuple has several results. Its dtype rule is `giving`
    one for each, and its shape rule is in Python.

    A leading underscore is dropped from the op's name, which leaves the public name free for a
    `composite` that works out the op's arguments.
    """

    def declare(function: Function) -> Function:
        name = function.__name__.lstrip("_")
        if name in OPS and not _is_imported_again(function, OPS[name].function):
            raise ValueError(f"op {name!r} is declared twice")
        signature = read_signature(function, name, aliases, consumed, gathers_ints)
        if len(signature.results) != len(dtypes.results) or (
            dtypes.results and not callable(shape)
        ):
            raise TypeError(f"{name}: its rules must give a dtype and a shape for each result")
        native = _native.make_op(signature, dtypes, shape, usual_shape)
        seen_by_kernels = [item for item in signature.parameters if item.reaches_kernels]
        info = OpInfo(
            name=name,
            function=native,
            operands=tuple(item.name for item in seen_by_kernels if item.is_operand),
            attributes=tuple(item.name for item in seen_by_kernels if not item.is_operand),
            results=signature.results,
            dtypes=dtypes.accepts,
            own_dtypes={item.name: item.own_dtypes for item in seen_by_kernels if item.own_dtypes},
            choices={item.name: item.choices for item in seen_by_kernels if item.choices},
            needs_kernel=shape not in get_args(KernelFreeRule),
            decomposition=decomposition,
            _sampler=samples,
            _gradient=read_gradient(signature, gradient, complex_gradient, bool(decomposition)),
            _accuracy=accuracy or default_accuracy(dtypes),
            _raises=raises,
            _is_costly=costly,
            _shape_rule=shape,
            _is_fused=fused,
            _run_time_attributes=("shape", *run_time),
        )
        if is_for_function:
            _describe(native, function, signature)
            return cast(Function, FUNCTION_OPS.setdefault(name, info).function)
        if operator is not None:
            _native.bind_operator(operator, native)
            OPERATORS[operator] = native
        published = _publish(native, function, signature, method and name == function.__name__)
        OPS[name] = info
        return published

    return declare


def _is_imported_again(function: Callable[..., Any], declared: Any) -> bool:
    """Whether an op is left over from an import of the same module, which Ctrl-C cut short."""
    old, new = declared.__wrapped__.__globals__, function.__globals__
    return old is not new and old["__name__"] == new["__name__"]


def composite(
    *,
    method: bool = True,
    aliases: Mapping[str, str] = {},
    shortcut: object = None,
    gathers_ints: bool = False,
) -> Callable[[Function], Function]:
    """Declare a function whose body calls ops. Its arguments are bound and checked as an op's.

    shortcut: an op with the same parameters, which takes the calls in which no argument is None,
        so that those never enter Python.
    """

    def declare(function: Function) -> Function:
        signature = read_signature(function, function.__name__, aliases, (), gathers_ints)
        native = _native.make_composite(signature, function, shortcut)
        return _publish(native, function, signature, method)

    return declare


def alias(name: str, function: Function) -> Function:
    """Give a function, and its method if it has one, another name."""
    FUNCTIONS[name] = function
    if vars(Tensor).get(function.__name__) is function:
        setattr(Tensor, name, function)
    return function


def _describe(native: Op, function: Callable[..., Any], signature: Signature) -> None:
    functools.update_wrapper(native, function)
    native.__name__ = signature.name
    native._signature = signature


def _publish(native: Op, function: Function, signature: Signature, method: bool) -> Function:
    _describe(native, function, signature)
    FUNCTIONS[signature.name] = native
    if method and signature.parameters[0].kind in (
        ParameterKind.TENSOR,
        ParameterKind.TENSOR_OR_SCALAR,
        ParameterKind.CONDITION,
        ParameterKind.OBJECT,
    ):
        setattr(Tensor, signature.name, native)
    return cast(Function, native)


def decomposition_on_devices(info: OpInfo, dtype: DType) -> Callable[..., Tensor] | None:
    declare_all()
    rule = DEVICE_DECOMPOSITIONS.get(info.name)
    return rule.decomposition if rule and dtype.kind in rule.kinds else info.decomposition


def find_op(name: str) -> OpInfo:
    """Return the op with this name or alias. ValueError, with the nearest names, if none."""
    if not isinstance(name, str):
        raise TypeError(f"an op's name must be a string, got {name!r}")
    if name not in OPS:
        declare_all()
    declared_as = FUNCTIONS[name].__name__ if name in FUNCTIONS else name
    if declared_as in OPS:
        return OPS[declared_as]
    if name in FUNCTIONS:
        if (info := _function_op(declared_as)) is not None:
            return info
        raise ValueError(f"{name!r} is not an op but a function composed of ops")
    raise ValueError(unknown_name("op", name, OPS))
