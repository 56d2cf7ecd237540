"""Mutates saved models, then loads and runs them. A crash ends it, so tests give it a process.

    python -m tests.formats.fuzzing FOLDER EXAMPLES [SEED [PATTERN]]

The file at fault stays in FOLDER as `mutant.json`. PATTERN chooses among the models, by name.
"""

import collections
import ctypes
import faulthandler
import functools
import json
import math
import mmap
import re
import resource
import signal
import sys
import time
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
from hypothesis import HealthCheck, Phase, given, seed, settings
from hypothesis import strategies as st

import oarlock as ol
from oarlock import _native, introspect, static
from oarlock._base.dtypes import numpy_dtype
from oarlock._formats.nodes import _INTRINSICS
from tests.formats.saved_models import FEED, PARTS, samples_of, save_calls, save_parts
from tests.support import DTYPES, cap_memory

OPS = {info.name: info for info in introspect.ops()}
MODELS = {part.__name__: part for part in PARTS} | OPS
NAMES = [*OPS, *_INTRINSICS]
EDGES = [sign * 2**bits + step for bits in (31, 32, 62, 63) for sign in (1, -1) for step in (-1, 0)]
ODD = [
    *(None, True, 0.5, 1e308, 10**400, "", "\x1b[2J", "../x", "__class__", "gpu:9", [], {}),
    *([[0]], [1] * 70, {"tuple": []}, {"slice": [None, None, -1]}, {"ellipsis": None}),
    *({"float": "nan"}, {"complex": [0, 1]}, {"tensor": "constant/0"}, {"value": 1}),
]
MUTANTS_PER_EXAMPLE = 20
MOST_FED = 20_000  # Elements.
# Beyond what the process has as it starts. The allocator's cache alone may hold a third of it, and
# Hypothesis grows with each example.
MOST_MEMORY = 3 * 2**28
# In CPU seconds. A file may hold an endless loop or hours of work, but Ctrl-C must stop it.
INTERRUPT_AFTER, KILL_AFTER = 0.3, 20
ORDINARY = ValueError, TypeError, IndexError, ArithmeticError, MemoryError, RuntimeError


@functools.cache
def originals(folder, name):
    """Return the model's JSON texts, each with the feeds that it was made for."""

    def saved(number, save, content):
        feed = save(prefix := folder / f"{name}{number}", content)
        document = json.loads(prefix.with_suffix(".json").read_text())
        suffix = f".{document['tensors_sha256'][:16]}.safetensors"
        prefix.with_suffix(suffix).rename(folder / f"mutant{suffix}")
        return json.dumps(document), feed or {}

    if name not in OPS:
        return [saved(0, save_parts, [MODELS[name]])]
    samples = samples_of(OPS[name])[:3]
    return [saved(n, save_calls, [(OPS[name], sample)]) for n, sample in enumerate(samples)]


def places_in(value):
    """Yield the container and key of every part of a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places_in(value[key])


def nodes_in(document):
    return [holder for holder, key in places_in(document) if key == "op"]


def alike(random, value):
    """Return a value of the same type, which may pass the loader and reach a kernel."""
    small = random.randint(-2, 9)
    match value:
        case bool():
            return not value
        case int():
            near = [value + 1, value - 1, 2 * value, 33 * value]
            return random.choice([*near, small, small, random.choice(EDGES)])
        case float():
            return random.choice([0.0, -1.0, 1e308, {"float": "nan"}, {"float": "-inf"}])
        case list():
            each = [alike(random, item) for item in value]
            return random.choice([value[1:], value[::-1], value + value[:1], [1, *value], each])
        case str():
            return random.choice(DTYPES).name
        case {"tuple": list(items)}:
            return {"tuple": alike(random, items)}
        case {"value": int(slot)}:
            return random.choice([{"value": slot + 1}, {"value": slot - 1}, {"value": 1}, None])
    return random.choice([small, [small], [random.randint(0, 3) for _ in range(4)]])


def add_gradients(document):
    inputs = [node["outputs"][0] for node in nodes_in(document) if node["op"] == "data"]
    inputs = [item for item in inputs if item["dtype"].startswith(("float", "complex"))]
    for item in inputs:
        item["stop_gradient"] = False
    arguments = {
        "targets": [{"value": document["fetches"][0]}],
        "inputs": [{"value": item["id"]} for item in inputs],
        "seeds": None,
    }
    outputs = [{"id": -item["id"]} for item in inputs]
    document["nodes"].append({"op": "gradients", "arguments": arguments, "outputs": outputs})
    document["fetches"] += [item["id"] for item in outputs]


def mutate(random, document):
    nodes = nodes_in(document)
    weights = {"alike": 8, "lengths": 4, "op": 1, "odd": 1, "anywhere": 1}
    (kind,) = random.choices(list(weights), list(weights.values()))
    node = random.choice(nodes + nodes[-2:] * 2 or [{}])
    if kind == "op":
        node["op"] = random.choice(NAMES)
    elif kind == "lengths":  # In many places, so that the operands may still agree.
        old, new = random.randint(1, 6), random.choice([-1, -1, -1, 0, 1, 2, 7, 17, 40])
        for holder, key in places_in([item.get("arguments") for item in nodes]):
            if isinstance(holder, list) and holder[key] == old:
                holder[key] = new
    elif found := list(places_in(document if kind == "anywhere" else node.get("arguments"))):
        attributes = [(holder, key) for holder, key in found if key not in ("name", "value")]
        holder, key = random.choice(attributes or found if kind == "alike" else found)
        if kind == "anywhere" and random.random() < 0.3:
            del holder[key]
        else:
            value = alike(random, holder[key]) if kind == "alike" else random.choice(ODD)
            holder[key] = json.loads(json.dumps(value))


def mutant_of(random, text):
    document = json.loads(text)
    document["op_versions"] = dict.fromkeys(NAMES, 1)
    for node in nodes_in(document):  # Or the loader would notice most changes by these.
        for output in node["outputs"]:
            output.pop("shape", None)
    if random.random() < 0.3:
        add_gradients(document)
    for _ in range(random.choice([1, 1, 1, 2, 3])):
        mutate(random, document)
    return json.dumps(document)


@functools.cache
def fenced_pages(number):
    """Return bytes that have a page on either side which ends the process if it is touched."""
    page = mmap.PAGESIZE
    size = -(-16 * MOST_FED // page) * page
    memory = np.frombuffer(mmap.mmap(-1, size + 2 * page), np.uint8)
    for start in (0, page + size):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + start), page, 0) == 0
    return memory[page:-page]


def feeds_for(random, program, names, known):
    """Return a feed that fits each declaration and touches a fence, or None if one is too large."""
    feed, at_end, is_wild = {}, random.random() < 0.7, random.random() < 0.2
    lengths = random.choice([[len(FEED)], [len(FEED)], [random.randint(0, 6)], range(7)])
    for number, name in enumerate(names):
        variable = program._inputs[name]
        shape = [random.choice(lengths) if n < 0 else n for n in variable.shape]
        if math.prod(max(n, 1) for n in shape) > MOST_FED:
            return None
        dtype = numpy_dtype(variable.dtype)
        values = known.get(name, np.arange(1, 5))
        if is_wild:
            values = np.array([*EDGES[:6], -1, 0, 7] if dtype.kind in "iu" else [np.nan, 1e30, -1])
        size, memory = math.prod(shape) * dtype.itemsize, fenced_pages(number)
        feed[name] = (memory[len(memory) - size :] if at_end else memory[:size]).view(dtype)
        feed[name] = feed[name].reshape(shape)
        feed[name][...] = np.resize(values, shape)
    return feed


@contextmanager
def interrupted_after(seconds):
    hard = resource.getrlimit(resource.RLIMIT_CPU)[1]
    resource.setrlimit(resource.RLIMIT_CPU, (int(time.process_time()) + KILL_AFTER, hard))
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


class Interrupted(BaseException):
    pass


def interrupt(*_):
    raise Interrupted


def repeat_lost_interruption(lost):
    """Python drops what is raised in a finalizer, or in Hypothesis' garbage collection callback."""
    if lost.exc_type is Interrupted:
        signal.setitimer(signal.ITIMER_PROF, INTERRUPT_AFTER)
    else:
        sys.__unraisablehook__(lost)


def outcome_of(random, prefix, known):
    try:
        with interrupted_after(KILL_AFTER / 4):
            program, names, fetches = static.load_inference_model(prefix)
    except ValueError as error:
        assert str(error).startswith(f"cannot load {prefix}.json: ") and str(error).isprintable()
        return "refused"
    assert str(program).replace("\n", "").isprintable()
    # A second run repeats prepared calls, which must notice if the lengths have changed.
    for _ in range(2):
        if (feed := feeds_for(random, program, names, known)) is None:
            return "loaded"
        try:
            with interrupted_after(INTERRUPT_AFTER):
                static.Executor().run(program, feed, fetches)
        except ORDINARY:
            return "raised"
        except Interrupted:
            return "interrupted"
    return "ran"


def fuzz(folder, examples, seed_number="0", pattern=""):
    folder, outcomes = Path(folder), collections.Counter()
    names = [name for name in MODELS if re.search(pattern, name)]
    names += [name for name in names if name not in OPS] * 4  # Whole programs have more to mutate.

    @seed(int(seed_number))
    @settings(
        max_examples=int(examples),
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    @given(st.randoms(use_true_random=True))
    def attempt(random):
        """Hypothesis' own choices cluster, and cost more than a load and a run."""
        texts = originals(folder, random.choice(names))
        for text, known in random.choices(texts, k=MUTANTS_PER_EXAMPLE):
            (folder / "mutant.json").write_text(mutant_of(random, text))
            _native.set_guarded(random.random() < 0.5)  # Guarded plans repeat no prepared call.
            with static.scope_guard(static.Scope()):
                outcomes[outcome_of(random, folder / "mutant", known)] += 1

    attempt()
    return outcomes


if __name__ == "__main__":
    faulthandler.enable()
    faulthandler.register(signal.SIGXCPU, chain=True)
    signal.signal(signal.SIGPROF, interrupt)
    sys.unraisablehook = repeat_lost_interruption
    warnings.simplefilter("ignore")  # Of casts, and of overflows in NumPy.
    ol.linalg.inv(ol.eye(2)) @ ol.ones([2, 2**16])  # Loads the libraries and starts the threads.
    numpy_dtype(ol.bfloat16)  # Or an interruption could come in the middle of its import.
    cap_memory(MOST_MEMORY)
    print(json.dumps(fuzz(*sys.argv[1:])))
