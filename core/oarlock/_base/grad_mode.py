"""Whether ops are recorded for gradients, for each thread and task."""

from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from contextvars import ContextVar, Token
from functools import wraps
from typing import Any, TypeVar

_Function = TypeVar("_Function", bound=Callable[..., Any])

enabled = ContextVar("oarlock.gradients_enabled", default=True)


@contextmanager
def recording(is_enabled: bool) -> Iterator[None]:
    token = enabled.set(is_enabled)
    try:
        yield
    finally:
        enabled.reset(token)


class _NoGrad:
    def __init__(self) -> None:
        self._tokens: list[Token[bool]] = []

    def __enter__(self) -> None:
        self._tokens.append(enabled.set(False))

    def __exit__(self, *exception: object) -> None:
        enabled.reset(self._tokens.pop())

    def __call__(self, function: _Function) -> _Function:
        import inspect

        def call(*args: Any, **kwargs: Any) -> Any:
            with _NoGrad():
                return function(*args, **kwargs)

        def generate(*args: Any, **kwargs: Any) -> Any:
            return (yield from _unrecorded(function(*args, **kwargs)))

        async def wait(*args: Any, **kwargs: Any) -> Any:
            with _NoGrad():
                return await function(*args, **kwargs)

        wrapper: Any = generate if inspect.isgeneratorfunction(function) else call
        wrapper = wait if inspect.iscoroutinefunction(function) else wrapper
        return wraps(function)(wrapper)  # type: ignore[return-value]


def _unrecorded(generator: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
    """Its caller keeps its own mode between the items."""
    resume: Any = generator.send
    given = None
    while True:
        try:
            with _NoGrad():
                item = resume(given)
        except StopIteration as end:
            return end.value
        try:
            resume, given = generator.send, (yield item)
        except BaseException as error:
            resume, given = generator.throw, error


def no_grad() -> _NoGrad:
    """Record no gradients in this thread or task, within a `with` block or a decorated function."""
    return _NoGrad()
