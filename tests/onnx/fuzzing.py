"""`python -m tests.onnx.fuzzing SEED COUNT` loads and runs damaged copies of the standard's models.

Loading must give a layer or a ValueError, and running a result or an error that the docs name.
"""

import faulthandler
import random
import sys
import traceback
import warnings
from collections import Counter

import numpy as np
import onnx
from onnx.backend.test.case import node

import oarlock as ol
from tests.support import cap_memory

NUMBERS = [0, 1, 2, 3, -1, -2, 7, 64, 2**31, -(2**31), 2**40, 2**63 - 1, -(2**63)]
VALUES = {"i", "f", "ints", "floats", "int64_data"}
RUN_ERRORS = (ValueError, TypeError, IndexError, ArithmeticError, MemoryError)


def fields_in(message):
    for field, value in message.ListFields():
        yield message, field
        if field.message_type is not None:
            for item in value if field.is_repeated else [value]:
                yield from fields_in(item)


def damage_a_field(model, rng, words, names=None):
    fields = [pair for pair in fields_in(model) if names is None or pair[1].name in names]
    message, field = rng.choice(fields)
    held = getattr(message, field.name)
    if field.is_repeated and rng.random() < 0.4:
        position = rng.randrange(len(held))
        held.pop(position) if rng.random() < 0.5 else held.append(held[position])
        return
    if field.message_type is not None:
        message.ClearField(field.name)
        return
    old = held[0] if field.is_repeated else held
    choices = {str: words, bytes: [word.encode() for word in words], float: [0, -1, 1e30, np.nan]}
    new = rng.choice(choices.get(type(old), NUMBERS))
    if field.is_repeated:
        held[rng.randrange(len(held))] = new
    else:
        setattr(message, field.name, new)


def damaged(case, rng, operators):
    """Return the bytes of a model, in which some inputs have become initializers, and a feed."""
    model, feed = onnx.ModelProto.FromString(case.model.SerializeToString()), {}
    for declared, value in zip(case.model.graph.input, case.data_sets[0][0], strict=True):
        if isinstance(value, np.ndarray) and value.dtype.kind == "i" and rng.random() < 0.5:
            model.graph.initializer.add(
                name=declared.name, data_type=7, dims=value.shape, int64_data=value.flat
            )
        else:
            feed[declared.name] = value
    words = ["", rng.choice(operators), *(x for item in model.graph.node for x in item.input)]
    # Damage to a setting's value leaves a model valid, so that it reaches the operators.
    settings = [*model.graph.initializer, *(x for item in model.graph.node for x in item.attribute)]
    for _ in range(rng.choice([1, 1, 2, 4])):
        try:
            if settings and rng.random() < 0.6:
                damage_a_field(rng.choice(settings), rng, words, VALUES)
            else:
                damage_a_field(rng.choice([model, *model.graph.node[:2]]), rng, words)
        except (ValueError, IndexError):  # Protobuf refuses the value, or there is no field.
            continue
    data = bytearray(model.SerializeToString())
    if data and rng.random() < 0.2:
        data[rng.randrange(len(data))] = rng.randrange(256)
    return bytes(data), feed


def outcome(data, feed):
    try:
        session = ol.onnx.InferenceSession(data)
    except ValueError:
        return "refused"
    if b"Loop" in data:  # It may never end, as any program may.
        return "loaded"
    try:
        session.run(None, feed)
    except RUN_ERRORS:
        return "raised"
    return "ran"


def main(seed, count):
    warnings.simplefilter("ignore")
    cases = [case for case in node.collect_testcases() if len(case.model.graph.node) < 20]
    operators = sorted({item.op_type for case in cases for item in case.model.graph.node})
    ol.set_backend(None, fallback="allow")
    ol.set_num_threads(1)
    cap_memory(2**29)
    tally = Counter()
    for number in range(seed, seed + count):
        case = (rng := random.Random(number)).choice(cases)
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            tally[outcome(*damaged(case, rng, operators))] += 1
        except Exception:
            tally["failed"] += 1
            print(number, case.name, traceback.format_exc(limit=-2), file=sys.stderr)
    print(dict(tally))
    return bool(tally["failed"])


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
