"""Any nonzero byte is true. The kit checks each kernel; these check the ways to and from them."""

import copy
import pickle

import numpy as np
import pytest

import oarlock as ol
from oarlock.nn import functional as F
from tests.support import assert_values, leaf, new_backend
from tests.support.running import in_every_way

pytestmark = pytest.mark.usefixtures("anywhere")

BYTES = np.uint8([[255, 0, 2, 1, 128] * 7, [0, 0, 64, 254, 0] * 7])
USES = {
    "sum": lambda m: m.sum(),
    "mean": lambda m: m.astype("float32").mean(1),
    "product": lambda m: m * ol.arange(35),
    "cumsum": lambda m: m.cumsum(1),
    "invert": lambda m: ~m,
    "and": lambda m: m & m[::-1],
    "xor": lambda m: m ^ m[:, ::-1],
    "equal": lambda m: m == m[::-1],
    "chain": lambda m: ((m ^ True) * 2.0 + m).exp().floor(),
    "argmax": lambda m: m[1].argmax(),
    "argsort": lambda m: m.argsort(stable=True),
    "nonzero": lambda m: ol.nonzero(m[1])[0],
    "selection": lambda m: ol.arange(35)[m[0]],
    "where": lambda m: m.where(m, m[::-1]),
    "take": lambda m: m.take(ol.arange(3), 1),
    "rows": lambda m: m[ol.arange(2)],
    "concat": lambda m: ol.concat([m, m]),
    "clone": lambda m: m.T.clone(),
    "wide gaps": lambda m: m[:, ::32].sum(),
    "broadcast": lambda m: m[0].broadcast_to([3, 35]).sum(0),
}


def shared(data=BYTES):
    return ol.asarray(data.copy().view(bool))


def bytes_of(x):
    return np.ascontiguousarray(x.to("cpu").numpy()).tobytes()


@in_every_way
def test_a_mask_of_255_sums_to_its_count(run):
    assert_values(run(ol.sum, ol.to_tensor(np.uint8([255, 0, 255]).view(bool))), 2)


@in_every_way
def test_results_are_those_of_zeros_and_ones(run):
    for name, use in USES.items():
        assert bytes_of(run(use, shared())) == bytes_of(use(ol.to_tensor(BYTES != 0))), name


def test_writes_read_and_store_truths():
    for write in (
        lambda x, m: x.__setitem__(..., m),
        lambda x, m: x.__setitem__(ol.arange(2), m),
        lambda x, m: x.__setitem__(m, True),
        lambda x, m: x.__ior__(m),
    ):
        write(x := ol.zeros(BYTES.shape, "bool"), shared())
        assert bytes_of(x) == (BYTES != 0).tobytes()
    x = shared()
    x ^= True
    assert bytes_of(x) == (BYTES == 0).tobytes()


def test_masks_of_gradients_and_attention():
    x = leaf(np.ones(BYTES.shape, "float32"))
    assert_values(ol.grad(x[shared()].sum() + (x * shared()).sum(), [x])[0], 2 * (BYTES != 0))
    query, key = ol.zeros([1, 2, 1, 4]), ol.zeros([1, 35, 1, 4])
    value = ol.arange(35.0).reshape([1, 35, 1, 1])
    found = F.scaled_dot_product_attention(query, key, value, shared())
    assert found.flatten().tolist() == pytest.approx([17.25, 17.5])


@pytest.mark.parametrize("source", ["adopted", "lent"])
def test_memory_that_changes_later_is_read_again_and_never_cleaned(source):
    array = np.zeros(70_000, bool)
    mask = ol.asarray(array, device="cpu")
    if source == "lent":
        array = np.from_dlpack(mask := ol.zeros(70_000, "bool", device="cpu"))
    count = ol.jit.to_static(lambda: mask.sum())
    assert (count().item(), count().item(), mask.sum().item()) == (0, 0, 0)
    array.view("uint8")[-3:] = 255
    assert (count().item(), mask.sum().item()) == (3, 3)
    assert array.view("uint8")[-1] == 255


def test_copies_and_files_keep_the_count(tmp_path):
    ol.save({"mask": shared()}, path := tmp_path / "mask.safetensors")
    for mask in (
        ol.load(path)["mask"],
        pickle.loads(pickle.dumps(shared())),
        copy.deepcopy(shared()),
        ol.to_tensor(np.asfortranarray(BYTES).view(bool)),
        ol.asarray(BYTES.view(bool), copy=True),
        ol.asarray(memoryview(BYTES.view(bool))),
        ol.from_dlpack(BYTES.view(bool)),
        ol.to_tensor(list(BYTES.view(bool))),
    ):
        assert_values(mask.sum(1), [28, 14])
        assert mask.tolist() == (BYTES != 0).tolist()
    assert repr(shared()) == repr(ol.to_tensor(BYTES != 0))


def test_a_plugin_gets_zeros_and_ones_and_may_return_any_bytes():
    plugin = new_backend()
    plugin.kernel("logical_not", dtypes=["bool"])(
        lambda x: ((1 - x.view("uint8")) * 200).view(bool)
    )
    with ol.use_backend(plugin.name, fallback="allow"):
        found = ol.logical_not(ol.asarray(BYTES.view(bool), device="cpu"))
    assert_values(found.sum(1), [7, 21])
