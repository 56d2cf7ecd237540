import numpy as np
import pytest

import oarlock as ol
from tests.support import DTYPES, run_python

SHAPES = [(), (1,), (7,), (60,), (2000,), (0, 3), (3, 30), (40, 40), (2, 3, 4), (9, 2, 100)]


def elements_of(tensor):
    return repr(tensor).partition("\n")[2].removeprefix(" " * 7).removesuffix(")")


def arrays(dtype, shape, random):
    if dtype.kind in "iu":
        limits = np.iinfo(dtype)
        yield random.integers(limits.min, limits.max, shape, dtype)
        yield random.integers(0, 12, shape, dtype)
    elif dtype.kind == "b":
        yield np.arange(np.prod(shape)).reshape(shape) % 2 == 0
    else:
        normal = random.normal(size=shape) + 1j * random.normal(size=shape)
        normal = normal if dtype.kind == "c" else normal.real
        special = random.choice([np.nan, np.inf, -np.inf, -0.0, 1.5, 20], shape)
        wide = normal * 10.0 ** random.integers(-320, 300, shape)
        for values in (normal, normal + 5, np.round(normal * 9, 2), normal * 1e-6, special, wide):
            with np.errstate(over="ignore"):
                yield np.asarray(values).astype(dtype)


@pytest.mark.parametrize("dtype", [item.name for item in DTYPES if item is not ol.bfloat16])
def test_elements_look_as_they_do_in_numpy(dtype):
    random = np.random.default_rng(0)
    for shape in SHAPES:
        for array in map(np.asarray, arrays(np.dtype(dtype), shape, random)):
            wanted = np.array2string(array, separator=", ", prefix="Tensor(", suffix=")")
            assert elements_of(ol.asarray(array)) == wanted.replace("[ True]", "[True]")


def test_bfloat16_shows_the_digits_that_it_has():
    assert elements_of(ol.asarray([0.1, 3.14159, -2], ol.bfloat16)) == "[ 0.1 ,  3.14, -2.  ]"


def test_the_largest_floats():
    assert elements_of(ol.asarray(ol.finfo(ol.float64).max, ol.float64)) == "1.79769313e+308"
    assert elements_of(ol.asarray(ol.finfo(ol.float32).max)) == "3.4028235e+38"


def test_only_what_is_shown_is_read():
    assert elements_of(ol.broadcast_to(ol.asarray(7), [2**50])) == "[7, 7, 7, ..., 7, 7, 7]"


def test_printing_loads_no_other_library():
    code = (
        "import sys; print(ol.ones([2], 'bfloat16') + 1, {'numpy', 'ml_dtypes'} & {*sys.modules})"
    )
    assert run_python(code).endswith("[2., 2.]) set()")
