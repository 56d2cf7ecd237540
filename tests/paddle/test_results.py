"""After `install`, lines of Paddle code give the values, dtypes and gradients that Paddle gave."""

import json
import re

import numpy as np
import pytest

from tests.paddle.programs import PROGRAMS, RESULTS
from tests.support import ROOT, run_python

RECORDED = json.loads(RESULTS.read_text("utf-8"))
# These read values or memory, or make parameters, which a trace refuses.
EAGER_ONLY = """x.unsqueeze(T( .strides .item( bool(P P.gcd .bincount .histogram .data one_hot(k)
filled( nn.BatchNorm2D nn.Linear nn.Parameter nn.PReLU nn.Conv2D create_parameter trained(
GradScaler""".split()
# `install` lasts for the process, so they run in another.
RUN = """
import json, warnings

import oarlock.paddle
oarlock.paddle.install()
import paddle
from tests.paddle.programs import PROGRAMS, evaluate, inputs_of, plain, run

def traced(paddle, program):
    call = paddle.jit.to_static(lambda inputs: evaluate(paddle, program, **inputs))
    return plain(paddle, [call(inputs_of(paddle, program))])

def outcome(way, program):
    try:
        return way(paddle, program)
    except Exception as error:
        return repr(error)

warnings.filterwarnings("ignore", "set_state_dict")
found = {"eager": {item: outcome(run, item) for item in PROGRAMS}}
found["traced"] = {item: outcome(traced, item) for item in PROGRAMS}
print(json.dumps(found))
"""


@pytest.fixture(scope="module")
def found():
    return json.loads(run_python(RUN, PYTHONPATH=str(ROOT)))


def assert_same(value, wanted):
    if isinstance(wanted, list):
        assert isinstance(value, list), value
        for pair in zip(value, wanted, strict=True):
            assert_same(*pair)
    elif isinstance(wanted, dict):
        ((dtype, (shape, elements)),) = wanted.items()
        assert [(name, item[0]) for name, item in value.items()] == [(dtype, shape)]
        np.testing.assert_allclose(value[dtype][1], elements, 1e-4, 1e-5)
    else:
        assert value == (pytest.approx(wanted) if isinstance(wanted, float) else wanted)


@pytest.mark.parametrize("program", PROGRAMS)
def test_eagerly(program, found):
    assert_same(found["eager"][program], RECORDED[program])


@pytest.mark.parametrize("program", PROGRAMS)
def test_in_a_trace(program, found):
    if any(word in program for word in EAGER_ONLY):
        assert re.search("trace|while building|Variable|eager|0-D", found["traced"][program])
    else:
        assert_same(found["traced"][program], RECORDED[program][:1])
