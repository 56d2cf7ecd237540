"""The functions that are composed of ops, with open lengths."""

import pytest

import oarlock as ol
from tests.ops.test_composed import CASES, Expected
from tests.support.exported import require_exported

# They need a factorisation.
REFUSED = ["inverse", "matrix norms"]


@pytest.mark.parametrize("name", CASES)
def test_a_function_gives_our_results(path, name):
    expected = Expected(CASES[name])
    arguments = CASES[name].ours, expected.specs(), list(map(ol.asarray, expected.arrays))
    if name in REFUSED:
        with pytest.raises(NotImplementedError):
            require_exported(path, *arguments)
    else:
        require_exported(path, *arguments)
