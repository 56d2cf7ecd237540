"""Tests of extreme inputs that every backend shares."""

import pytest

import oarlock as ol
from tests.ops import test_bool_bytes as bools
from tests.ops import test_hidden_positions as hidden


@pytest.fixture(autouse=True)
def by_default_on_the_gpu():
    ol.set_device("gpu")


test_a_mask_of_255 = bools.test_a_mask_of_255_sums_to_its_count
test_writes_of_any_bytes = bools.test_writes_read_and_store_truths
test_a_hidden_key = hidden.test_the_first_query_sees_the_first_key_alone
test_hidden_gradients = hidden.test_later_positions_reach_no_earlier_result_or_its_gradients
