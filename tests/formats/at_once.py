"""Saves and loads at random in two threads, and fails if a path holds less than one whole model.

python -m tests.formats.at_once FOLDER SEED STEPS
"""

import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import oarlock as ol
from oarlock import nn, static

# Few, so that savers often write the same tensors, under the same name.
NUMBERS = range(1, 5)


class Model(nn.Layer):
    """Its number is in the program and in each weight, so that any mixture shows."""

    def __init__(self, number):
        super().__init__()
        self.number = number
        self.add_parameter("a", ol.full([number * 1000], float(number)))
        self.add_parameter("b", ol.full([], float(number)))

    def forward(self, x):
        return x * ol.stack([self.a.min(), self.a.max(), self.b, x * self.number])


def save_layer(folder, number):
    ol.jit.save(Model(number), folder / "model", [static.InputSpec([])])


def save_state(folder, number):
    ol.save({"number": number, **Model(number).state_dict()}, folder / "state")


def load_layer(folder):
    return ol.jit.load(folder / "model")(ol.ones([])).tolist()


def load_program(folder, saves_again=False):
    program, _, fetches = static.load_inference_model(folder / "model")
    if saves_again:
        static.save_inference_model(
            folder / "model", program._inputs["x"], fetches, program=program
        )
    return static.Executor().run(program, {"x": 1}, fetches)[0].tolist()


def load_and_save_program(folder):
    return load_program(folder, saves_again=True)


def load_state(folder):
    state = ol.load(folder / "state")
    return [state["number"], *state["a"].tolist(), state["b"].item()]


SAVERS = [save_layer, save_state]
LOADERS = [load_layer, load_program, load_and_save_program, load_state]


def require_whole(found):
    assert len(set(found)) == 1 and found[0] in NUMBERS, set(found)


def work(folder, seed, steps):
    choices = random.Random(seed)
    for step in range(steps):
        action = choices.choice(SAVERS * 2 + LOADERS)
        if action in SAVERS:
            action(folder, choices.choice(NUMBERS))
        else:
            require_whole(action(folder))
        if step == 0:
            print("started", flush=True)


if __name__ == "__main__":
    folder, seed, steps = sys.argv[1:]
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor() as pool:
        list(pool.map(lambda n: work(Path(folder), f"{seed}.{n}", int(steps)), range(2)))
