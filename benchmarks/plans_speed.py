"""Time what plans themselves cost: with open lengths, and on a device whose kernels do nothing."""

from functools import partial

from harness import best_time, check_close, fastest, mean_time, report, select

import oarlock as ol
from oarlock.nn import functional as F
from oarlock.static import InputSpec
from tests.support.idle_device import idle_device
from tests.support.models import Block, sentence_encoder

LENGTHS = range(1, 201)
ROUNDS = 10


def open_lengths(case: str, width: int) -> None:
    """Each call has another length than the one before, so nothing that is kept for one helps."""
    block = Block(width)
    inputs = [ol.randn([1, length, width]) for length in LENGTHS]
    once = ol.jit.to_static(block.forward, [InputSpec([1, None, width])])
    ways = {
        "one trace": [once] * len(inputs),
        "a trace for each": [ol.jit.to_static(block.forward) for _ in inputs],
        "oarlock, eagerly": [block] * len(inputs),
    }

    def sweep(functions: list) -> None:
        for function, x in zip(functions, inputs, strict=True):
            function(x)

    with ol.no_grad():
        for x, *functions in zip(inputs, *ways.values(), strict=True):
            for function in functions:
                check_close(case, function(x), block(x), 1e-4)
        timers = {name: partial(mean_time, partial(sweep, item)) for name, item in ways.items()}
        times = {name: total / len(inputs) for name, total in fastest(ROUNDS, timers).items()}
    report(case, times.pop("one trace"), times)


def idle_model(case: str, specs: list[InputSpec] | None) -> None:
    ol.set_device(idle_device())
    embed = ol.jit.to_static(sentence_encoder(), specs)
    call = partial(embed, ol.zeros([1, 16], "int64"), ol.ones([1, 16]))
    report(case, best_time(call, 1), {})


def idle_relu(case: str) -> None:
    x = ol.ones([16, 384], device=idle_device())
    report(case, best_time(partial(F.relu, x), 0.3), {})


TOKENS = [InputSpec(["batch", "length"], "int64"), InputSpec(["batch", "length"])]
CASES = {
    "200 lengths of a transformer block, width 64": partial(open_lengths, width=64),
    "200 lengths of a transformer block, width 384": partial(open_lengths, width=384),
    "MiniLM on an idle device": partial(idle_model, specs=None),
    "MiniLM on an idle device, open lengths": partial(idle_model, specs=TOKENS),
    "eager relu on an idle device": idle_relu,
}


def main() -> None:
    for case in select(CASES, __doc__):
        CASES[case](case)
        ol.set_device("cpu")


if __name__ == "__main__":
    main()
