"""What a file can and cannot make the loaders do."""

import hashlib
import json
import os
import zlib
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from hypothesis import given, settings
from hypothesis import strategies as st

import oarlock as ol
from oarlock import static
from oarlock._formats import checkpoints, stored_json
from oarlock._recording.builder import MOST_NESTING
from oarlock.static.nn import cond
from tests.support import IS_FULL, TESTS_PATH, run_process, run_python

X, STORED = {"value": 0}, {"tensor": "t"}
TENSORS = {"t": np.array([0, 1, 7], "uint8").view(bool), "z": np.ones((3, 2))}


def node(op, *outputs, **arguments):
    return {"op": op, "arguments": arguments, "outputs": [{"id": item} for item in outputs]}


def write_model(prefix, /, *nodes, **changes):
    """The model has the feed `x` as value 0, and fetches value 1."""
    content = safetensors.numpy.save(TENSORS)
    digest = hashlib.sha256(content).hexdigest()
    Path(f"{prefix}.{digest[:16]}.safetensors").write_bytes(content)
    document = {
        "format": "oarlock.program",
        "version": 1,
        "op_versions": {item["op"]: 1 for item in [*nodes, node("data"), node("concat")]},
        "feeds": ["x"],
        "fetches": [1],
        "tensors": {"t": "bool"},
        "offsets": {},
        "tensors_sha256": digest,
        "nodes": [node("data", 0, name="x", shape=[1], dtype="bool"), *nodes],
    }
    Path(f"{prefix}.json").write_text(json.dumps(document | changes))
    return prefix


def write_state(path, state):
    """Write any text as a state, under the right checksum."""
    digests = {name: [x.dtype.name, x.shape, zlib.crc32(x)] for name, x in TENSORS.items()}
    text = json.dumps([state, digests], sort_keys=True, separators=(",", ":"))
    values = "1", state, f"{zlib.crc32(text.encode()):08x}"
    safetensors.numpy.save_file(TENSORS, path, dict(zip(checkpoints._KEYS, values, strict=True)))
    return path


def test_mutated_models_run_or_raise(tmp_path):
    script, examples = Path(__file__).with_name("fuzzing.py"), 10_000 if IS_FULL else 60
    result = run_process(script, tmp_path, examples, PYTHONPATH=TESTS_PATH)
    assert result.returncode == 0, f"{result.stderr}\nSee {tmp_path / 'mutant.json'}"
    outcomes = json.loads(result.stdout)
    assert outcomes["ran"] > 3 * examples and outcomes["refused"] and outcomes["raised"]


STATES = st.recursive(
    st.sampled_from(["t", "z", "nan", "\x1b[2J", 0, 10**400, 0.5, None, True]),
    lambda item: (
        st.lists(item, max_size=3)
        | st.dictionaries(
            st.sampled_from("tensor complex128 dict tuple complex float \x1b".split()),
            item,
            max_size=2,
        )
    ),
    max_leaves=8,
)


@settings(deadline=None, derandomize=True, max_examples=20_000 if IS_FULL else 150)
@given(STATES)
def test_any_state_loads_and_saves_again_or_is_refused(tmp_path_factory, state):
    path = write_state(tmp_path_factory.getbasetemp() / "any_state", json.dumps(state))
    try:
        loaded = ol.load(path)
    except ValueError as error:
        assert str(error).startswith(f"cannot load {path}: ") and str(error).isprintable()
    else:
        checkpoints._encode(loaded, (), {})


@pytest.mark.parametrize(
    ("state", "cause"),
    [
        ([{"complex128": "z"}] * 2, "lacks 'z'"),
        ({"complex128": "t"}, "must be pairs of float64"),
        ({"dict": [[None, 1]]}, "str or int keys"),
        ({"dict": [["w", 2], ["w", 9]]}, "the key 'w' twice"),
    ],
)
def test_states_that_save_never_writes(tmp_path, state, cause):
    with pytest.raises(ValueError, match=cause):
        ol.load(write_state(tmp_path / "state", json.dumps(state)))


@pytest.mark.parametrize(
    ("record", "cause"),
    [
        (node("sum", 1, x=STORED), "reads stored tensors alone"),
        (node("imul", x=[0], value=10**9), "x of its imul must be the output of a node"),
        (node("getitem", 1, x="text", key=0), "x of its getitem must be the output of a node"),
        (node("clone", 1, x=X) | {"blocks": {"x": {}}}, r"must have the blocks \[\]"),
        (node("clone", 1, x={"import": "os"}), "unknown form"),
        (node("data", 1, name="\x1b[2J", shape=[]), "must be printable"),
        (node("detach", 1, **{"x": X, "\x1b[2J\n": 0}), r"\\x1b\[2J\\n"),
        (node("arange", 1, start=1.5, step=1, num=2, dtype="int8"), "must be ints"),
        (node("y" * 10**6), r"y\.\.\.$"),
        *((node(name, 1), "not installed") for name in ("save", "load", "seed", "store", "ieq")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_models_that_save_never_writes(tmp_path, record, cause):
    with pytest.raises(ValueError, match=f"^cannot load .*m.json: .*{cause}"):
        static.load_inference_model(write_model(tmp_path / "m", record))


def test_a_stored_bool_is_0_or_1(tmp_path):
    prefix = write_model(tmp_path / "m", node("constant", 1, x=STORED))
    program, _, fetches = static.load_inference_model(prefix)
    assert static.Executor().run(program, {}, fetches)[0].tobytes() == b"\0\1\1"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_model_that_an_editor_saved(tmp_path, encoding):
    path = write_model(tmp_path / "m", node("clone", 1, x=X)).with_suffix(".json")
    path.write_text(json.dumps(json.loads(path.read_text()), indent=1), encoding, newline="\r\n")
    assert static.load_inference_model(tmp_path / "m")[1] == ["x"]


def test_what_could_not_be_loaded_is_not_saved(tmp_path):
    deep = 0
    for _ in range(stored_json.MOST_DEPTH // 3):
        deep = {'["': deep}
    ol.save([deep, 10**1000 - 1], path := tmp_path / "state")
    for state, cause in [([[deep]], "nested"), (10**1000, "digits"), ({-(10**5000): 0}, "digits")]:
        with pytest.raises(ValueError, match=f"cannot save .*state: .*{cause}"):
            ol.save(state, path)
    assert ol.load(path) == [deep, 10**1000 - 1]

    with (
        static.program_guard(static.Program(), static.Program()),
        static.scope_guard(static.Scope()),
    ):
        w = static.create_parameter([1], "float32")
        ol.optimizer.SGD(0.1).minimize(w.sum())
        for fetch, cause in [
            (w * 2, "the update at .*test_damage"),
            (ol.ones(1)[: 10**1000], "dig"),
        ]:
            with pytest.raises(ValueError, match=f"cannot save .*m.json: .*{cause}"):
                static.save_inference_model(tmp_path / "m", [], fetch)
    assert os.listdir(tmp_path) == ["state"]


def test_deep_branches_load(tmp_path):
    def nested(depth):
        return cond(x, lambda: nested(depth - 1), lambda: ~x) if depth else x

    with static.program_guard(static.Program()):
        x = static.data("x", [], "bool")
        static.save_inference_model(tmp_path / "m", x, nested(MOST_NESTING))
    program, _, fetches = static.load_inference_model(tmp_path / "m")
    assert static.Executor().run(program, {"x": True}, fetches) == [True]


def run_capped(code, seconds=20):
    caps = f"""
        import resource, time
        from oarlock import static
        from tests.support import cap_memory
        ol.ones(2**16).sum().numpy()
        cap_memory(2**29)
        resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + {seconds},) * 2)"""
    return run_python(caps + code, PYTHONPATH=TESTS_PATH)


def growing_loops(depth):
    """Each loop lengthens its variable, so it is traced twice for each trace of the outer one."""
    inner = [growing_loops(depth - 1)] if depth else []
    body = [*inner, node("concat", 3, arrays=[{"value": 2 + 10 * depth}] * 2)]
    return node("while_loop", 1, loop_vars=[X]) | {
        "block_inputs": [2 + 10 * depth],
        "blocks": {"cond": {"nodes": [], "results": [0]}, "body": {"nodes": body, "results": [3]}},
    }


def test_files_past_a_limit_are_refused_within_caps(tmp_path):
    def model(name, *nodes, **changes):
        return write_model(tmp_path / name, *nodes, **changes).with_suffix(".json")

    def written(name, content, size=None):
        (path := tmp_path / name).write_bytes(content)
        os.truncate(path, size or len(content))
        return path

    def header(name, shape):
        text = json.dumps({"w": {"dtype": "U8", "shape": shape, "data_offsets": [0, 1]}}).encode()
        return written(name, len(text).to_bytes(8, "little") + text + b"0")

    os.mkfifo(tmp_path / "pipe")
    piped = model("piped")
    (tensors,) = tmp_path.glob("piped.*.safetensors")
    tensors.unlink()
    os.mkfifo(tensors)
    causes = {
        written("large.json", b"", 2**32): "the limit is 250,000,000",
        written("deep.json", b"[" * 10**6): "the limit, 400 levels",
        written("quotes.json", b'\\"' * 10**6): "not JSON",
        written("digits.json", b"9" * 10**7): "the limit, 1,000",
        model("rank", node("zeros", 1, shape=[1] * 1000)): "axes, got 1000",
        model("elements", node("zeros", 1, shape=[2**40] * 2)): "too large",
        model("length", node("data", 1, name="y", shape=[2**70])): "too large",
        model("ops", nodes=[0] * 1_000_001): "the limit, 1,000,000",
        model("blocks", growing_loops(60)): "nested 50 deep at most",
        model("loops", growing_loops(14)): "passes to settle than the limit",
        piped: "not a plain file",
        tmp_path / "pipe": "not a plain file",
        written("header", (2**27).to_bytes(8, "little"), 2**28): "100,000,000 bytes",
        header("axes", [1] * 1000): "1000",
        header("count", [2**40] * 2): "damaged",
        write_state(tmp_path / "deep", "[" * 10**6): "the limit, 400 levels",
        write_state(tmp_path / "digits", "9" * 10**7): "the limit, 1,000",
    }
    messages = run_capped(f"""
        import sys
        sys.setrecursionlimit(10**7), sys.set_int_max_str_digits(0)
        for path in {list(map(str, causes))}:
            try:
                static.load_inference_model(path[:-5]) if path.endswith(".json") else ol.load(path)
            except ValueError as error:
                print(error)
    """)
    for (path, cause), message in zip(causes.items(), messages.splitlines(), strict=True):
        assert message.startswith(f"cannot load {path}: ") and cause in message


def test_a_long_program_saves_and_loads_within_caps(tmp_path):
    count, prefix = 100_000 if IS_FULL else 5000, str(tmp_path / "m")
    code = f"""
        with static.program_guard(static.Program()):
            y = x = static.data("x", [], "int64")
            for _ in range({count}):
                y = y + 1
            static.save_inference_model({prefix!r}, x, y)
        program, _, fetches = static.load_inference_model({prefix!r})
        print(static.Executor().run(program, {{"x": 0}}, fetches)[0])
    """
    assert run_capped(code, seconds=count // 500) == str(count)
