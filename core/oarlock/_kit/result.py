"""Judging the result of any call by the kit's tolerances."""

from oarlock._base.places import HOST
from oarlock._declare.parameters import ParameterKind
from oarlock._declare.samples import Sample
from oarlock._dispatch.discovery import find_op
from oarlock._dispatch.new_ops import NEW_OPS
from oarlock._kit.arguments import with_tensors
from oarlock._kit.reference import expected_result, results_in
from oarlock._kit.trial import require_results
from oarlock._native import Tensor


def check_result(op: str, sample: Sample, result: Tensor | tuple[Tensor, ...]) -> None:
    """Raise AssertionError unless `result` is the reference's, to within what the op declares.

    `sample` holds the arguments that `introspect.find_op(op).function` was called with. A plugin's
    op that declares no reference is a LookupError.
    """
    info = find_op(op)
    if info.name in NEW_OPS and NEW_OPS[info.name].reference is None:
        raise LookupError(f"check_result: {info.name} has no reference to compare with")
    results, count = results_in(result), len(info.results) or 1
    if len(results) != count or not all(isinstance(item, Tensor) for item in results):
        wanted = f"a tuple of {count} tensors" if info.results else "a tensor"
        raise TypeError(f"check_result: the result of {info.name} must be {wanted}")
    args, kwargs = with_tensors(sample, _detached_on_host)
    places = (name for name, kind in info._gradient.kinds.items() if kind is ParameterKind.PLACE)
    host_sample = Sample(args, kwargs | dict.fromkeys(places, HOST))
    expected = results_in(expected_result(info, host_sample))
    require_results(info, host_sample, list(map(_detached_on_host, results)), expected)


def _detached_on_host(tensor: Tensor) -> Tensor:
    return tensor.detach().to(HOST)
