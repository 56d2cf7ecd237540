"""Recording a hook on a gradient. A saved model has none."""

from typing import Any, NoReturn

from oarlock._autograd.hooks import GradientHook, HookHandle, require_hookable
from oarlock._graph import intrinsics
from oarlock._graph.ir import Effect
from oarlock._recording.builder import current_builder


class _TracedHandle(HookHandle):
    def remove(self) -> NoReturn:
        raise RuntimeError("remove: a hook of a to_static function serves each call, and stays")


_HOOK = intrinsics.declare("hook", "x handle", lambda x, h: h._attach(x), effect=Effect.ALWAYS)


def record_hook(x: Any, hook: GradientHook) -> HookHandle:
    builder = current_builder()
    require_hookable(x)
    handle = (_TracedHandle if builder.is_trace else HookHandle)(hook)
    builder.append(_HOOK, {"x": x, "handle": handle}).in_inference = []
    return handle
