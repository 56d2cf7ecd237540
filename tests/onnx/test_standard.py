"""ONNX's own node tests: each passes or is refused at loading, and none is answered wrongly."""

import copy
import re
import warnings

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case import node

import oarlock as ol
from oarlock.onnx import backend as onnx_backend
from oarlock.onnx._planning import Way
from tests.onnx import operator_table
from tests.support import IS_FULL, REFRESH
from tests.support.onnx_models import way_of

# The first draw from NumPy's generator. The others ask for digits that their own nodes lose.
NOT_COUNTED = re.compile(r"bernoulli|training_dropout(?!_zero)|small_log_probability.*_expanded")


@pytest.fixture(scope="module")
def cases():
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return [case for case in node.collect_testcases() if not NOT_COUNTED.search(case.name)]


def as_arrays(values):
    return [numpy_helper.to_array(x) if isinstance(x, onnx.TensorProto) else x for x in values]


def assert_as_expected(found, wanted, case):
    """With the tolerances of the standard's runner, which cannot compare sequences of scalars."""
    if isinstance(wanted, list):
        assert len(found) == len(wanted)
        for pair in zip(found, wanted, strict=True):
            assert_as_expected(*pair, case)
        return
    assert (found.shape, found.dtype) == (wanted.shape, wanted.dtype)
    if wanted.dtype.kind in "biu":
        np.testing.assert_array_equal(found, wanted)
        return
    rtol = max(case.rtol, 2**-6) if wanted.dtype.name == "bfloat16" else case.rtol
    if wanted.dtype.kind == "V":
        found, wanted = found.astype(np.float32), wanted.astype(np.float32)
    np.testing.assert_allclose(found, wanted, rtol, case.atol)


def with_open_lengths(model, inputs):
    """Return the model as exporters write them: with stored settings, and open lengths."""
    model, kept = copy.deepcopy(model), []
    for declared, value in list(zip(model.graph.input, inputs, strict=True)):
        if (
            isinstance(value, np.ndarray | np.generic)
            and value.ndim < 2
            and value.dtype.kind in "ib"
        ):
            model.graph.initializer.append(
                numpy_helper.from_array(np.asarray(value), declared.name)
            )
            model.graph.input.remove(declared)
            continue
        kept.append(value)
        for dim in declared.type.tensor_type.shape.dim:
            dim.Clear()
    return model, kept


def outcomes(cases, rewritten=lambda *pair: pair):
    """Return how each case that passed ran. Any that is neither passed nor refused fails."""
    ways, failures = {}, []
    for case in cases:
        try:
            for inputs, outputs in case.data_sets:
                model, inputs = rewritten(case.model, as_arrays(inputs))
                prepared = onnx_backend.prepare(model)
                assert_as_expected(prepared.run(inputs), as_arrays(outputs), case)
            ways[case.name] = way_of(prepared._session)
        except Exception as error:
            if type(error).__name__ != "UnsupportedModelError":
                failures.append(f"{case.name}: {' '.join(str(error).split())[:300]}")
    assert not failures, "\n".join(failures)
    return ways


def test_the_node_tests(cases, backend):
    with ol.use_backend(backend, fallback="error"):
        passed = outcomes(cases)
    assert f"{len(passed):,} of the {len(cases):,}" in operator_table.PAGE.read_text("utf-8")


def test_the_docs_list_the_operators():
    assert operator_table.PAGE.read_text("utf-8") == operator_table.current(), f"run `{REFRESH}`"


def test_they_also_pass_with_open_lengths(cases):
    """Softmax along an open axis rounds to float16 once, where one case expects it of each step."""
    chosen = [case for case in cases if "attention_4d_causal_fp16" not in case.name]
    chosen = [case for case in chosen if IS_FULL or "expanded" not in case.name]
    with ol.use_backend("cpu_cpp", fallback="allow"):
        ways = outcomes(chosen, with_open_lengths)
    # The rest are planned for each shape, mostly since even their filters and scales are open.
    assert sum(way is Way.NAMED_LENGTHS for way in ways.values()) > 0.9 * len(ways)
