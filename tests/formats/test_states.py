"""`oarlock.save` and `oarlock.load`."""

import errno
import json
import math
import os
import pickle
import signal

import numpy as np
import pytest
import safetensors.torch
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
from oarlock import static
from oarlock._formats import checkpoints
from tests.support import DTYPES, run_process, run_python

SHARED_DTYPES = [dtype for dtype in DTYPES if dtype is not ol.complex128]
STATE = {
    "model": {"weight": ol.arange(6.0).reshape(2, 3).T, "bias": ol.asarray([1.5], "bfloat16")},
    "moments": [ol.asarray(1 + 2j, "complex128"), ol.asarray([True, False])],
    "settings": {"step": 2**70, "betas": (0.9, -math.inf), "name": "naïve", 3: None, "z": 1j},
}


def described(state):
    """Return text that is equal for two states only if their types, order and values are."""

    def plain(value):
        if isinstance(value, ol.Tensor):
            return [value.dtype, tuple(value.shape), value.numpy().tobytes()]
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        return type(value)(map(plain, value)) if isinstance(value, list | tuple) else value

    return repr(plain(state))


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("states") / "state.safetensors"


@pytest.fixture
def saved(tmp_path):
    ol.save(STATE, path := tmp_path / "new" / "state.safetensors")
    return path


@pytest.fixture(scope="module")
def version_1(request):
    return request.path.with_name("version_1.safetensors")


def write_by_hand(path, header, data):
    text = json.dumps(header).encode()
    path.write_bytes(len(text).to_bytes(8, "little") + text + data)
    return path


def test_a_file_of_version_1_still_loads(version_1):
    assert described(ol.load(version_1)) == described(STATE)


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_and_layout(scratch, dtype):
    x = ol.arange(12).reshape(3, 4).astype(dtype)
    views = [x, x.T, x[::-1, ::2], x[1].broadcast_to((2, 4)), x[1, 1], x[:0]]
    ol.save(views, scratch)
    loaded = ol.load(scratch)
    assert described(loaded) == described(views)
    loaded[3][0] = loaded[3][1]  # Loaded tensors are writable, and repeat nothing.


NAMES = st.sampled_from(["", "0", "a", "a.a", "a'", "tensor", "__metadata__", "\ud800", "?", 0])
LEAVES = st.one_of(
    *(st.none(), st.booleans(), st.integers(), st.floats(), st.complex_numbers(), st.text()),
    *[st.integers(0, 99).map(ol.asarray)] * 4,
)


@settings(deadline=None, derandomize=True, max_examples=60)
@given(
    st.recursive(
        LEAVES, lambda item: st.lists(item) | st.tuples(item, item) | st.dictionaries(NAMES, item)
    )
)
def test_any_nesting_comes_back(scratch, state):
    ol.save(state, scratch)
    assert described(ol.load(scratch)) == described(state)


def test_names_that_collide(scratch):
    state = {"a.b": ol.ones(1), "a": {"b": ol.ones(2)}, "__metadata__": ol.ones(3)}
    ol.save(state, scratch)
    assert described(ol.load(scratch)) == described(state)


def test_numpy_values_and_leaves(scratch):
    leaf = ol.to_tensor([1.0], stop_gradient=False)
    ol.save([np.array([1, 2], ">i2"), np.float32(0.5), leaf], scratch)
    loaded = ol.load(scratch)
    assert described(loaded) == described([ol.asarray([1, 2], "int16"), 0.5, leaf])
    assert loaded[2].stop_gradient


def test_files_pass_to_and_from_pytorch(scratch):
    ours = {dtype.name: ol.arange(6).reshape(2, 3).astype(dtype).T for dtype in SHARED_DTYPES}
    ol.save(ours, scratch)
    theirs = safetensors.torch.load_file(scratch)
    expected = described(dict(sorted(ours.items())))
    assert described({name: ol.asarray(theirs[name]) for name in sorted(theirs)}) == expected
    safetensors.torch.save_file(theirs, other := scratch.with_name("theirs"), {"format": "pt"})
    assert described(ol.load(other)) == expected
    assert run_python(f"print(ol.load({str(other)!r})['bfloat16'].sum().item())") == "15.0"


def test_odd_bools_and_unaligned_data(scratch):
    header = {
        "flags": {"dtype": "BOOL", "shape": [3], "data_offsets": [0, 3]},
        "x": {"dtype": "F32", "shape": [], "data_offsets": [3, 7]},
    }
    state = ol.load(write_by_hand(scratch, header, b"\0\1\7" + np.float32(2).tobytes()))
    assert (state["flags"].sum() * state["x"]).item() == 4


def test_what_cannot_be_saved_is_named_and_changes_nothing(saved):
    class Model:
        def state_dict(self): ...

    loop = []
    loop.append(loop)
    for state, error, message in [
        ({"a": [1, {2}]}, TypeError, r"obj\['a'\]\[1\] must be .* got set"),
        (Model(), TypeError, r"save its state_dict\(\)"),
        ({"a": {(1, 2): 3}}, TypeError, r"the keys of obj\['a'\] must be str or int"),
        (loop, ValueError, "contains itself"),
    ]:
        with pytest.raises(error, match=message):
            ol.save(state, saved)
    with pytest.raises(TypeError, match="path must be a str or a Path, got dict"):
        ol.save(saved, STATE)
    with pytest.raises(IsADirectoryError, match="new"):
        ol.save(STATE, saved.parent)
    os.mkfifo(pipe := saved.with_name("pipe"))
    with pytest.raises(OSError, match="not a plain file"):
        ol.save(STATE, pipe)
    assert described(ol.load(saved)) == described(STATE)


def save_past_a_size_limit(path, on_reaching_it):
    code = f"""if True:
        import resource, signal, oarlock as ol
        x = ol.ones([100_000])
        signal.signal(signal.SIGXFSZ, signal.{on_reaching_it})
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000))
        ol.save(x, {str(path)!r})
    """
    result = run_process("-c", code)
    assert described(ol.load(path)) == described(STATE)
    return result


def test_a_failed_write_keeps_the_earlier_file(saved):
    error = save_past_a_size_limit(saved, "SIG_IGN").stderr.splitlines()[-1]
    assert error.startswith(f"OSError: [Errno {errno.EFBIG}]") and str(saved) in error
    assert os.listdir(saved.parent) == [saved.name]


def test_a_kill_keeps_the_earlier_file_and_its_draft_is_cleared_later(saved):
    assert save_past_a_size_limit(saved, "SIG_DFL").returncode == -signal.SIGXFSZ
    ol.save(1, saved)
    (draft,) = saved.parent.glob(".*")  # For all that one can tell, it is still being written.
    for path in [draft, *draft.iterdir()]:
        os.utime(path, (0, 0))
    ol.save(2, saved)
    assert os.listdir(saved.parent) == [saved.name]


def test_links_and_permissions_stay(saved):
    (plain := saved.with_name("plain")).touch()
    assert saved.stat().st_mode == plain.stat().st_mode
    saved.chmod(0o640)
    (link := saved.with_name("latest")).symlink_to(saved.name)
    ol.save("new", link)
    assert (link.is_symlink(), ol.load(saved), saved.stat().st_mode & 0o777) == (True, "new", 0o640)


@settings(deadline=None, derandomize=True, max_examples=400)
@given(st.data())
def test_damage_is_an_error_or_changes_nothing(scratch, version_1, data):
    content = bytearray(version_1.read_bytes())
    start = data.draw(st.integers(0, len(content) - 1))
    length = data.draw(st.sampled_from([0, 1, 1, 1, 2, 8, len(content)]))
    content[start : start + length] = data.draw(
        st.binary(max_size=2) | st.text("0129,:-[]{}FI", min_size=1, max_size=1).map(str.encode)
    )
    scratch.write_bytes(content)
    try:
        state = ol.load(scratch)
    except ValueError as error:
        assert str(error).startswith(f"cannot load {scratch}: ")
    else:
        assert described(state) == described(STATE)


def test_files_that_cannot_be_loaded_say_why(saved, monkeypatch):
    def refused(cause):
        with pytest.raises(ValueError, match=f"state.safetensors: .*{cause}"):
            ol.load(saved)

    whole = saved.read_bytes()
    for content, cause in [
        (b"", "cut short"),
        (whole[:-1], "cut short"),
        (whole[:-8] + b"\xff" + whole[-7:], "checksum differs"),
        (pickle.dumps({"a": 1}), "a pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    ]:
        saved.write_bytes(content)
        refused(cause)
    torch.save({}, saved)
    refused("torch.save")
    write_by_hand(saved, {"w": {"dtype": "F8_E4M3", "shape": [1], "data_offsets": [0, 1]}}, b"0")
    refused("'w' has the dtype F8_E4M3")
    write_by_hand(saved, {"w": {"dtype": "F32", "shape": [0, 2**63], "data_offsets": [0, 0]}}, b"")
    refused("")
    with monkeypatch.context() as patch:
        patch.setattr(checkpoints, "VERSION", 2)
        ol.save(1, saved)
    refused("has version 2")
    with pytest.raises(FileNotFoundError, match="absent"):
        ol.load(saved.with_name("absent"))


def test_a_program_s_optimizer_takes_accumulators_that_come_with_no_steps():
    with static.program_guard(program := static.Program(), startup := static.Program()):
        w = static.create_parameter([], "float32", is_bias=True)
        (optimizer := ol.optimizer.Momentum(1.0, 0.5)).minimize(w * 1)
    with static.scope_guard(static.Scope()):
        static.Executor().run(startup)
        state = optimizer.state_dict()
        state["parameters"]["0"]["velocity"] += 8
        optimizer.set_state_dict(state)
        assert described(optimizer.state_dict()) == described(state)
        assert static.Executor().run(program, {}, [w]) == [-5]
        static.Executor().run(startup)
        assert static.Executor().run(program, {}, [w]) == [-1]
