"""One sample on its way through a check, and the judging of its results."""

from collections.abc import Callable
from typing import Any, NamedTuple

from oarlock._base.dtypes import DType
from oarlock._base.places import HOST, Place
from oarlock._declare.catalog import OpInfo
from oarlock._declare.samples import Layout, Sample
from oarlock._dispatch.limits import Limits
from oarlock._kit import allowances
from oarlock._kit.arguments import tensors_in
from oarlock._kit.compare import require_close
from oarlock._kit.reference import comparable, on_reference, results_in
from oarlock._kit.tolerance import relative_tolerance, result_bound
from oarlock._native import Tensor

_NO_LIMITS = Limits()


class Trial(NamedTuple):
    """A sample on the backend's place, and its host copy (the same one for a CPU backend)."""

    info: OpInfo
    sample: Sample
    host_sample: Sample
    layout: Layout
    place: Place
    dtype: DType
    number: int  # The sample's position in its op's list of samples.
    limits: Limits = _NO_LIMITS
    # Gives the host sample of this number from another seed, if there is one.
    reseeded: Callable[[], Sample | None] = lambda: None

    def run(self) -> Any:
        return self.info.function(*self.sample.args, **self.sample.kwargs)

    def expected(self) -> list[Tensor]:
        return allowances.expected_within(self.limits, self.info, self.host_sample)

    def require(
        self, results: Any, expected: list[Tensor] | None = None, context: str = ""
    ) -> None:
        """Raise Mismatch unless these are the results of the host sample."""
        found = [item.to(HOST) for item in results_in(results)]
        right = self.expected() if expected is None else expected
        require_results(self.info, self.host_sample, found, right, self.limits, context)


def require_results(
    info: OpInfo,
    host_sample: Sample,
    results: list[Tensor],
    expected: list[Tensor],
    limits: Limits = _NO_LIMITS,
    context: str = "",
) -> None:
    with on_reference():
        found, right = (comparable(info, host_sample, x) for x in (results, expected))
    labels = _labels(info, len(right))
    for number, (what, actual, wanted) in enumerate(zip(labels, found, right, strict=True)):

        def bound(result: Tensor = wanted) -> Any:
            slack = allowances.for_products(limits, info, host_sample, result)
            if allowances.is_approximated(limits, info, result):
                slack += relative_tolerance(result.dtype)
            return result_bound(info, host_sample, result) + slack

        if limits.flushes_subnormals and not info._accuracy.invariants:
            flushed = allowances.expected_if_flushed(limits, info, host_sample)
            actual = allowances.unflushed(actual, wanted, flushed and flushed[number], bound)
        if allowances.is_approximated(limits, info, wanted):
            actual = allowances.without_nan_for_infinities(actual, wanted, host_sample)
        signs_zeros = info._accuracy.signs_zeros and not limits.fast_math
        require_close(context + what, actual, wanted, bound, signs_zeros, tensors_in(host_sample))


def _labels(info: OpInfo, count: int) -> list[str]:
    if info._accuracy.invariants:
        return [f"invariant {number} of the results" for number in range(count)]
    return [f"the result {name}" for name in info.results] or ["the result"]
