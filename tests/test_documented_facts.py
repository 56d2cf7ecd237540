"""Where a page states a list or a number that the code knows, the two agree."""

import inspect
import json
import pkgutil
import re
import tomllib
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import oarlock as ol
import oarlock_cli
from oarlock import distributed, introspect, nn, plugin
from oarlock._declare.catalog import OPS
from oarlock._formats.nodes import _INTRINSICS
from oarlock._graph.intrinsics import IN_PLACE
from oarlock._ops.nn.whole_functions import WHOLE_FUNCTIONS
from oarlock.amp import _casting
from oarlock.distributed._launchers import IDENTIFYING_VARIABLES
from tests.support import ROOT
from tests.surface.surface import recorded

COMMANDS = oarlock_cli.main.commands
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))


def text_of(page):
    return (ROOT / ("README.md" if page == "README" else f"docs/{page}.md")).read_text("utf-8")


def passage(page, start, end="\n\n"):
    text = text_of(page) + "\n\n"
    begin = text.index(start) + len(start)
    return text[begin : text.index(end, begin)]


def named(page, start, end="\n\n", column=None):
    """Return the name that begins each piece of code in a passage, or in a column of its table."""
    text = passage(page, start, end)
    if column is not None:
        text = " ".join(row.split(" | ")[column] for row in text.splitlines() if " | " in row)
    return {re.match(r"[\w.-]*", code)[0] for code in re.findall(r"`([^`]+)`", text)}


def found(pattern, *globs):
    paths = [path for glob in globs for path in ROOT.glob(glob)]
    return {item for path in paths for item in re.findall(pattern, path.read_text("utf-8"))}


def public(module, *others):
    return set(module.__all__) - set(others)


def ops_where(backend, condition):
    """`condition` gets an op, and the dtypes of the backend's kernels for it."""
    kernels = introspect.find_backend(backend).kernels
    infos = (info for info in OPS.values() if info.needs_kernel)
    return {info.name for info in infos if condition(info, set(kernels.get(info.name, ())))}


def falling_back(backend, but=()):
    return ops_where(backend, lambda op, has: not op.decomposition and {*op.dtypes} - {*has, *but})


def functions_of_a_tensor(first_parameters):
    members = {name: getattr(ol, name) for name in ol.__all__}
    return {
        name: item
        for name, item in members.items()
        if inspect.isroutine(item) and item.__module__.startswith("oarlock._ops.")
        if next(iter(inspect.signature(item).parameters), None) in first_parameters
    }


SLICINGS = [(0, 0, 1), (0, 0, 1, 1)]


def giving_views():
    x = ol.ones([1, 3], "complex64")
    for name, function in functions_of_a_tensor(["x", "x1", "arrays"]).items():
        for others in [(), (0,), (0, 1), ([1, 3],), ([1, 0],), (x.clone(),), *SLICINGS]:
            with suppress(TypeError, ValueError, IndexError):
                result = function(x, *others)
                if np.shares_memory(result[0] if isinstance(result, tuple | list) else result, x):
                    yield name


def json_fields(command):
    return {path.rpartition(".")[2] for path in recorded()[f"json {command}"]} - {"*"}


def commands_without_json():
    return {
        name for name, item in COMMANDS.items() if "as_json" not in {x.name for x in item.params}
    }


def checkpoint_metadata():
    ol.save({}, "state")
    with safe_open("state", "np") as file:
        return file.metadata()


def model_json():
    layer = nn.Sequential(nn.Linear(1, 1), nn.Linear(1, 1))
    layer[1].weight = layer[0].weight
    ol.jit.save(layer, "model", [ol.static.InputSpec([1])])
    return json.loads(Path("model.json").read_bytes())


def program_json():
    with ol.static.program_guard(program := ol.static.Program()):
        x = ol.static.data("x", [1])
        ol.static.save_inference_model("program", [x], [-x], program=program)
    return json.loads(Path("program.json").read_bytes())


COMPLEX = ol.complex64, ol.complex128
# What the page lists, and what the code has.
LISTS = {
    "pages": lambda: (
        re.findall(r"\(docs/(.*?)[)#]", passage("README", "| To | Read |")),
        [path.name for path in ROOT.glob("docs/*.md")],
    ),
    "commands": lambda: (re.findall(r"^## oarlock (.*)", text_of("cli"), re.M), COMMANDS),
    "extras": lambda: (
        named("install", "| Extra |", column=0),
        PROJECT["project"]["optional-dependencies"],
    ),
    "markers": lambda: (
        named("testing", "| Marker |", column=0),
        [line.partition(":")[0] for line in PROJECT["tool"]["pytest"]["ini_options"]["markers"]],
    ),
    "commands with no JSON": lambda: (
        named("cli", "Every command except", "takes `--json`"),
        commands_without_json(),
    ),
    "options of check": lambda: (
        named("cli", "| Option |", column=0) | {"--json", "backend"},
        [item.opts[0] for item in COMMANDS["check"].params],
    ),
    "fields of backends": lambda: (
        named("cli", "a list with these fields:\n\n", column=0)
        | named("cli", "| `limits` |", "\n"),
        json_fields("backends"),
    ),
    "fields of check": lambda: (
        named("cli", "The JSON has `backend`", "with an entry") - {"unchecked"}
        | named("cli", "for each op and dtype:\n\n", column=0)
        | {"backend"},
        json_fields("check"),
    ),
    "fields of bench": lambda: (
        named("cli", "one entry for each case:\n\n", column=0) | named("cli", "| `peers` |"),
        json_fields("bench"),
    ),
    "fields of a comparison": lambda: (
        named("cli", "a list of these:\n\n", column=0),
        json_fields("bench --compare"),
    ),
    "fields of run": lambda: (
        named("cli", "The JSON of `run` has", "\n\n###"),
        json_fields("run MODEL"),
    ),
    "fields of a model's bench": lambda: (
        named("cli", "A model's entry has:\n\n") | named("cli", "| `inputs` | `name`", "\n"),
        json_fields("bench MODEL"),
    ),
    "fields of a model's explanation": lambda: (
        named("cli", "Its JSON has:\n\n")
        | named("cli", "| `inputs` | `name`", "\n")
        | named("cli", "| `kernels` | The rows", "\n"),
        json_fields("explain MODEL"),
    ),
    "settings": lambda: (
        named("backends", "| Variable |", column=0) | named("cuda", "| Variable |", column=0),
        found(r'"(OARLOCK_\w+)"', "core/oarlock/**/*.py", "backends/**/*.py", "backends/**/*.cpp"),
    ),
    "what cpu_cpp lacks": lambda: (
        named("backends", "| default | Every op", "\n"),
        falling_back("cpu_cpp"),
    ),
    "what numpy_ref lacks": lambda: (
        named("backends", "| reference | Every op", "\n"),
        falling_back("numpy_ref"),
    ),
    "what cuda lacks": lambda: (
        named("cuda", "| bool, the integers", "\n"),
        falling_back("cuda", but=COMPLEX),
    ),
    "cuda's complex kernels": lambda: (
        named("cuda", "| complex64, complex128 |"),
        ops_where("cuda", lambda _, has: has >= set(COMPLEX)),
    ),
    "arguments of a new op": lambda: (
        named("writing-a-backend", "| Argument | Says |", column=0),
        inspect.signature(plugin.Backend.op).parameters.keys() - {"self"},
    ),
    "functions that are no methods": lambda: (
        named("tensors", "is also a method, apart from", "\n"),
        functions_of_a_tensor(["x", "x1"]).keys() - dir(ol.Tensor),
    ),
    "views": lambda: (named("tensors", "gives views. So do", "A conversion"), giving_views()),
    "layers": lambda: (
        {name for name in named("layers", "| In `nn` |", "| In `nn.") if name[0].isupper()}
        | {name.removeprefix("nn.") for name in named("optimizers", "| `grad_clip` |", ". It")},
        public(nn, "Layer", "functional", "initializer", "quant", "utils"),
    ),
    "utilities": lambda: (named("layers", "| In `nn.utils` |", column=0), public(nn.utils)),
    "initializers": lambda: (named("layers", "| In `nn.initializer` |"), public(nn.initializer)),
    "optimizers": lambda: (
        named("optimizers", "# Optimizers\n\n", "are in"),
        public(ol.optimizer, "Optimizer", "lr"),
    ),
    "schedules": lambda: (
        named("optimizers", "| In `optimizer.lr` |"),
        public(ol.optimizer.lr),
    ),
    "what auto_cast lowers": lambda: (
        named("mixed-precision", "| Half precision |", "\n"),
        _casting._LOWERED,
    ),
    "what auto_cast widens": lambda: (
        named("mixed-precision", "| float32 |", "\n"),
        _casting._WIDENED,
    ),
    "what never falls back whole": lambda: (
        named("backends", "is dispatched. Nor do", "the ops behind"),
        [name for name, op in OPS.items() if op._is_fused and not name.startswith("fused_")],
    ),
    "composed functions that take kernels": lambda: (
        named("writing-a-backend", "| Kind | Functions |", column=1),
        WHOLE_FUNCTIONS,
    ),
    "collective calls": lambda: (
        named("distributed", "| Call | Effect |", column=0),
        public(distributed, "ReduceOp", "get_rank", "get_world_size", "init_parallel_env"),
    ),
    "reductions over ranks": lambda: (
        named("distributed", "Overwrites `tensor` with the", "\n"),
        distributed.ReduceOp.__members__,
    ),
    "launchers' variables": lambda: (
        (listed := named("distributed", "| Launcher |", column=1) - {"-pmi-port"}),
        listed & set(IDENTIFYING_VARIABLES),
    ),
    "a checkpoint's metadata": lambda: (
        named("saving", "| Key | Value |", column=0),
        checkpoint_metadata(),
    ),
    "a model's keys": lambda: (
        named("model-format", "| Key | Value |", column=0),
        [*model_json(), *program_json()],
    ),
    "a layer's keys": lambda: (
        named("model-format", "a Layer of the model:\n\n", column=0),
        model_json()["layer"],
    ),
    "saved intrinsics": lambda: (
        named("model-format", "| For | Intrinsics |") - {"operator", "floordiv", "iadd"},
        _INTRINSICS.keys() - {item.name for item in IN_PLACE.values()},
    ),
    "the core's packages": lambda: (
        re.findall(r"(\w+)/", passage("architecture", "only those above it\n", "  include/")),
        [path.parent.name for path in ROOT.glob("core/oarlock/*/*.py")],
    ),
    "the runtime's folders": lambda: (
        re.findall(r"^  (\w+)/", passage("architecture", "core/native/", "backends/"), re.M),
        [path.parent.name for path in ROOT.glob("core/native/*/*.cpp")],
    ),
}


@pytest.mark.parametrize("subject", LISTS)
def test_lists(subject, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    documented, actual = LISTS[subject]()
    assert set(documented) == set(actual)


def constant(where):
    """Return a constant of a Python module, or one of a C++ file."""
    source, _, name = where.partition(":")
    if "/" not in source:
        return pkgutil.resolve_name(where)
    (expression,) = found(rf"constexpr \w+ {name} = (.*?);", source)
    return eval(re.sub(r"\w+\{(\d+)\}", r"\1", expression))


# A page, its words with a place for the number, and the constant. {MiB} is a count of bytes.
NUMBERS = [
    ("architecture", "Above {:,} elements", "core/native/dispatch/kernel.h:kReleaseGilAbove"),
    ("array-api", "version {}, with", "oarlock:__array_api_version__"),
    ("devices", "with `k` above {} may need", "oarlock._ops.indexing.ranking:_FEW"),
    ("checking", "({} + drift)", "oarlock._kit.tolerance:ULPS"),
    ("checking", "n counts up to {:,},", "oarlock._declare.accuracy:_LONGEST_BLOCK"),
    ("checking", "a {}-byte guard", "core/native/dispatch/guard.cpp:kMargin"),
    ("cuda", "sm_{0[0]} and sm_{0[1]},", "oarlock_cuda._compilations:ARCHITECTURES"),
    ("limits", "a list of axes | {} |", "oarlock._tensor.array_api:_MAX_RANK"),
    ("limits", "or a trace | {:,} |", "oarlock._recording.builder:MOST_NODES"),
    ("limits", "one another | {} |", "oarlock._recording.builder:MOST_NESTING"),
    ("limits", "in the pool | {} |", "core/native/runtime/*.h:kMaxThreads"),
    ("limits", "format.md) | {:,} bytes", "oarlock._formats.stored_json:MOST_PROGRAM_BYTES"),
    ("limits", "saving.md) | {:,} bytes", "oarlock._formats.stored_json:MOST_STATE_BYTES"),
    ("limits", "either JSON | {};", "oarlock._formats.stored_json:MOST_DEPTH"),
    ("limits", "in either | {:,} |", "oarlock._formats.stored_json:MOST_DIGITS"),
    ("limits", "its loops | {:,},", "oarlock._formats.nodes:MOST_DECODED"),
    ("limits", "and {} for each byte", "oarlock._formats.nodes:MOST_DECODED_PER_BYTE"),
    ("limits", "host memory | {MiB} |", "core/native/runtime/*.cpp:kCacheLimit"),
    ("limits", "| {} kinds of call, each", "oarlock._jit.function:MOST_KEYS"),
    ("limits", "up to {} states", "oarlock._jit.compiled:MOST_VARIANTS"),
    ("limits", "{MiB} of data copied", "oarlock._jit.function:MOST_CONSTANT_BYTES"),
    ("limits", "of all plans | {MiB},", "oarlock._passes.folding:MOST_SHARED_BYTES"),
    ("limits", "of a program | {},", "oarlock._static.executor:_MOST_PLANS"),
    ("limits", "A folded value | {MiB},", "oarlock._passes.folding:MOST_BYTES"),
    ("limits", "{MiB} if its lengths", "oarlock._passes.folding:MOST_OPEN_BYTES"),
    ("limits", "| {MiB} of addresses", "core/native/runtime/*.cpp:kRegionBytes"),
    ("limits", "The latest {} sets of lengths", "core/native/plans/*.cpp:kMostLengths"),
    ("limits", "about {:,} checked instructions", "core/native/plans/*.cpp:kMostPrepared"),
    ("limits", "and {MiB} of folded values", "core/native/plans/*.cpp:kMostBytesForLengths"),
    ("limits", "| {} kinds of call, for", "core/native/dispatch/*.cpp:kChoicesPerRoute"),
    ("limits", "in Python | {} for each", "core/native/rules/*.cpp:kCachedShapesPerOp"),
    ("model-format", "## The JSON, version {}", "oarlock._formats.programs:VERSION"),
    ("saving", "## The format, version {}", "oarlock._formats.checkpoints:VERSION"),
    ("saving", "in pieces of {MiB},", "oarlock._formats.tensor_files:_PIECE_BYTES"),
]


@pytest.mark.parametrize(("page", "words", "where"), NUMBERS)
def test_numbers(page, words, where):
    value = constant(where)
    size = f"{value >> 20} MiB" if "{MiB}" in words else None
    assert words.format(value, MiB=size) in " ".join(text_of(page).split())


def test_the_calls_that_differ_from_paddles_do_as_its_page_says():
    x = ol.asarray([[1, 2, 3], [4, 5, 6]])
    assert x.repeat(2, 1).tolist() == [[1, 1, 2, 2, 3, 3], [4, 4, 5, 5, 6, 6]]
    assert (x.repeat(2).shape, x.tile([2, 1]).shape) == ((12,), (4, 3))
    assert x.unsqueeze([1, 0]).shape == (1, 1, 2, 3)
    assert ol.linalg.diagonal(x[None]).tolist() == [[1, 5]]
    listed = named("paddle", "## Other results", "## Stricter", column=0)
    assert {"x.repeat", "unsqueeze", "linalg.diagonal"} <= listed
