"""`explain` on an op that has a decomposition and no kernel anywhere."""

import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import new_backend


def test_explain_follows_the_parts():
    backend, x = new_backend(), ol.ones([2])
    backend.kernel("multiply")(lambda x, y: x * y)
    backend.kernel("add")(lambda x, y: x + y)
    with ol.use_backend(backend.name):
        found = ol.explain(F.hardsigmoid, x)
    assert found.backend == backend.name and "falling back for clip on cpu_cpp" in repr(found)

    with ol.use_backend(backend.name, fallback="error"):
        found = ol.explain(F.hardsigmoid, x)
        with pytest.raises(ol.NoKernelError, match="clip"):
            F.hardsigmoid(x)
    assert found.backend is None and "nothing can run clip" in repr(found)
    assert not any(item.wins for item in found.candidates)
