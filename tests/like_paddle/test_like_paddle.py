"""The same programs give the values, dtypes, gradients and errors that Paddle 3.3.1 gave."""

import json

import numpy as np
import pytest

import oarlock as ol
from tests.like_paddle.programs import MODES, PROGRAMS, RESULTS
from tests.like_paddle.scenarios import OUTCOMES, SCENARIOS, outcome

RECORDED = json.loads(RESULTS.read_text())
# For these, Paddle's static mode is at fault, and its eager mode gives the answer for both of ours.
STATIC_FAULTS = {
    "p.assign(m * 2, p.zeros([2, 3]))": "it raises TypeError",
    "p.static.nn.cond(b > 0, lambda: (a * b, a), lambda: (a + b, b))[0]": "it gives b no gradient",
}


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("program", PROGRAMS)
def test_results(program, mode, backend):
    expected = RECORDED[f"{'eager' if program in STATIC_FAULTS else mode}: {program}"]
    for value, (dtype, wanted) in zip(MODES[mode](ol, program), expected, strict=True):
        np.testing.assert_allclose(value, np.array(wanted, dtype), rtol=1e-5, strict=True)


# Paddle raises here too, but an AssertionError and a SystemError.
OUR_ERRORS = {
    "eager: p.ones([2]).set_value(np.ones(3, 'float32'))": "ValueError",
    "a_second_pass_without_retain_graph": "RuntimeError",
}


@pytest.mark.parametrize("name", SCENARIOS)
def test_outcomes(name, backend):
    expected = json.loads(OUTCOMES.read_text())[name]
    if name in OUR_ERRORS:
        assert "raises" in expected
        expected = {"raises": OUR_ERRORS[name]}
    assert outcome(ol, name) == expected
