import numpy as np
import pytest
import torch

import oarlock as ol
from oarlock import nn
from tests.support.every_mode import assert_in_every_mode, flat

RANDOM = np.random.default_rng(0)
KINDS = [("LSTM", {}), ("GRU", {}), ("SimpleRNN", {}), ("SimpleRNN", {"activation": "relu"})]


def twins(kind, options, depth=1, is_double=False):
    """Return a function that makes our layer, its state, and PyTorch's with the same weights."""

    def make():
        return getattr(nn, kind)(3, 5, depth, "bidirect" if is_double else "forward", **options)

    renamed = {key.replace("activation", "nonlinearity"): value for key, value in options.items()}
    theirs = getattr(torch.nn, kind.removeprefix("Simple"))(
        3, 5, depth, batch_first=True, bidirectional=is_double, **renamed
    )
    ours = make()
    for name, value in theirs.state_dict().items():
        getattr(ours, name.replace("_hr", "_ho")).set_value(value.T if "_hr" in name else value)
    return make, {name: x.numpy() for name, x in ours.state_dict().items()}, theirs


def packed(layer, x, lengths, *states):
    rows = torch.nn.utils.rnn.pack_padded_sequence(x, lengths, True, enforce_sorted=False)
    y, last = layer(rows, *states)
    return torch.nn.utils.rnn.pad_packed_sequence(y, True, total_length=x.shape[1])[0], last


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("kind", "options"), [*KINDS, ("LSTM", {"proj_size": 2})])
def test_two_layers_in_both_directions_with_open_lengths(kind, options, tmp_path, vault):
    make, state, theirs = twins(kind, options, 2, True)
    assert_in_every_mode(make, theirs, [RANDOM.normal(size=(2, 4, 3))], tmp_path, vault, state, 2)


@pytest.mark.filterwarnings("ignore:LSTM with projections")
@pytest.mark.parametrize(("kind", "options"), [*KINDS[:2], ("LSTM", {"proj_size": 2})])
def test_each_sequence_stops_at_its_length(kind, options, tmp_path, vault):
    make, state, theirs = twins(kind, options, 1, True)

    class Model(nn.Layer):
        def __init__(self):
            super().__init__()
            self.inner = make()

        def forward(self, x, lengths):
            return self.inner(x, None, lengths)

    arrays = [RANDOM.normal(size=(3, 4, 3)), np.array([2, 4, 1])]
    state = {f"inner.{name}": value for name, value in state.items()}
    twin = lambda x, lengths: packed(theirs, x, lengths)  # noqa: E731
    assert_in_every_mode(Model, twin, arrays, tmp_path, vault, state, 2)


@pytest.mark.parametrize(("kind", "options"), KINDS)
@pytest.mark.parametrize("batch", [1, 7, 101])
def test_the_gradients_of_weights_and_states(kind, options, batch):
    make, state, theirs = twins(kind, options)
    (ours := make()).set_state_dict(state)
    x = RANDOM.normal(size=(batch, 6, 3)).astype("f")
    starts = RANDOM.normal(size=(1 + (kind == "LSTM"), 1, batch, 5)).astype("f")
    own = [ol.to_tensor(item, stop_gradient=False) for item in starts]
    other = [torch.tensor(item, requires_grad=True) for item in starts]
    for layer, data, start in (ours, ol.to_tensor(x), own), (theirs, torch.tensor(x), other):
        results = layer(data, tuple(start) if kind == "LSTM" else start[0])
        sum(item.sin().sum() for item in flat(results)).backward()
    pairs = zip([*ours.parameters(), *own], [*theirs.parameters(), *other], strict=True)
    for found, wanted in pairs:
        np.testing.assert_allclose(found.grad, wanted.grad, 1e-4, 1e-4)


def test_padding_may_hold_anything():
    layer, x = nn.LSTM(3, 4, direction="bidirect"), ol.randn([2, 5, 3])
    wanted, (hidden, _) = layer(x[:1, :2])
    x[0, 2:] = ol.nan
    y, (last, _) = layer(x, sequence_length=ol.to_tensor([2, 5]))
    np.testing.assert_allclose(y[:1, :2], wanted, 1e-5, 1e-6)
    np.testing.assert_allclose(last[:, :1], hidden, 1e-5, 1e-6)
    assert not y[0, 2:].any()
    assert all(item.isfinite().all() for item in ol.grad(y.sum(), layer.parameters()))


def test_a_cell_of_ones_own_and_a_built_in_one_agree():
    class Wrapped(nn.RNNCellBase):
        state_shape = ((4,), (4,))

        def forward(self, x, states, gain=1):
            return cell(x * gain, states)

    cell, x = nn.LSTMCell(3, 4), ol.randn([5, 2, 3])
    for is_reverse in (False, True):
        found = nn.RNN(Wrapped(), is_reverse, True)(x, gain=2)
        wanted = nn.RNN(cell, is_reverse, True)(x * 2)
        for pair in zip(flat(found), flat(wanted), strict=True):
            np.testing.assert_allclose(*pair, 1e-5, 1e-6)


def test_no_steps_leave_the_state():
    start = ol.randn([1, 2, 4])
    y, last = nn.GRU(3, 4)(ol.zeros([2, 0, 3]), start)
    assert y.shape == (2, 0, 4) and last.tolist() == start.tolist()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: nn.LSTM(3, 4)(ol.zeros([2, 3])), "axes for batch, steps and width"),
        (lambda: nn.LSTM(3, 4)(ol.zeros([2, 1, 3]), ol.zeros([1, 2, 4])), "a pair of tensors"),
        (lambda: nn.GRU(3, 4, 2)(ol.zeros([2, 1, 3]), ol.zeros([1, 2, 4])), r"\(2, batch, width"),
        (lambda: nn.GRU(3, 4)(ol.zeros([2, 1, 3]), ol.zeros([1, 3, 4])), "must have shapes"),
        (lambda: nn.GRU(3, 4)(ol.zeros([2, 1, 3]), None, [1]), "sequence_length must have shape"),
        (lambda: nn.GRU(3, 4, direction="back"), "direction must be"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises(ValueError, match=message):
        call()
