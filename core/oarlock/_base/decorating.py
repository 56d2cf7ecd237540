"""Running a function of any kind within a `with` block."""

import inspect
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import wraps
from typing import Any


def decorated(
    function: Callable[..., Any],
    block: AbstractContextManager[Any],
    block_for_steps: Callable[[], AbstractContextManager[Any]],
) -> Any:
    """A generator gets a block of its own, which is left at each `yield` and entered again."""

    def call(*args: Any, **kwargs: Any) -> Any:
        with block:
            return function(*args, **kwargs)

    async def wait(*args: Any, **kwargs: Any) -> Any:
        with block:
            return await function(*args, **kwargs)

    def generate(*args: Any, **kwargs: Any) -> Any:
        generator, own = function(*args, **kwargs), block_for_steps()
        resume, given = generator.send, None
        while True:
            try:
                with own:
                    item = resume(given)
            except StopIteration as end:
                return end.value
            try:
                resume, given = generator.send, (yield item)
            except BaseException as error:
                resume, given = generator.throw, error

    async def generate_later(*args: Any, **kwargs: Any) -> Any:
        generator, own = function(*args, **kwargs), block_for_steps()
        step = _first_step(generator)
        while True:
            try:
                with own:
                    item = await step
            except StopAsyncIteration:
                return
            try:
                step = generator.asend((yield item))
            except BaseException as error:
                step = generator.athrow(error)

    if inspect.isasyncgenfunction(function):
        return wraps(function)(generate_later)
    if inspect.isgeneratorfunction(function):
        return wraps(function)(generate)
    return wraps(function)(wait if inspect.iscoroutinefunction(function) else call)


def _first_step(generator: Any) -> Any:
    """Hide the generator from the event loop, which would close it outside its block."""
    hooks = sys.get_asyncgen_hooks()
    try:
        sys.set_asyncgen_hooks(None, lambda _: None)
        return generator.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
