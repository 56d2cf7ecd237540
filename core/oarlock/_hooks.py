"""Connects the native runtime to the Python packages. core/native/python/hooks.h describes each
hook, and the runtime refuses a set that lacks one.
"""

import os
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from oarlock import _native, _ops
from oarlock._autograd import tracking, writes
from oarlock._base import dtypes, grad_mode, modes, places
from oarlock._declare import catalog
from oarlock._dispatch import choice, compilers, discovery, routing
from oarlock._interchange.arrays import as_operand, asarray
from oarlock._ops.elementwise.conversion import astype, clone
from oarlock._ops.elementwise.logic import _where
from oarlock._ops.indexing.advanced import read_advanced
from oarlock._ops.indexing.gathering import index_copy, take
from oarlock._ops.indexing.searching import true_positions
from oarlock._tensor import members


def _imported_on_use(module: str, name: str) -> Callable[..., Any]:
    """Most programs never record a graph or a profile, and need not load the modules that do."""

    @cache
    def function() -> Any:
        return getattr(import_module(module), name)

    return lambda *arguments: function()(*arguments)


def install() -> None:
    if "PMI_FD" in os.environ or "PMI_PORT" in os.environ:  # MPICH's launcher started us.
        from oarlock.distributed._world import end_the_job_on_a_crash

        end_the_job_on_a_crash()
    members.add_members()
    # Every call reads it, and CPython caches the reads only of a variable that has been set.
    choice.dispatch_state.set(choice.dispatch_state.get())
    catalog.set_declarers(
        _ops.declare_all, _imported_on_use("oarlock._recording.function_ops", "function_op")
    )
    places.set_openers(discovery.device_openers)
    routing.set_follower(_imported_on_use("oarlock._recording.following", "calls_in"))
    for name in ("can_export", "to_model"):
        compilers.onnx_exporter[name] = _imported_on_use("oarlock.onnx._export.models", name)
    _native.set_hooks(
        dtypes=dtypes.ALL,
        dtype_codes={
            key: code for code, dtype in enumerate(dtypes.ALL) for key in (dtype, dtype.name)
        },
        as_dtype=dtypes.as_dtype,
        numpy_dtype=dtypes.numpy_dtype,
        as_device=lambda spelling: places.place_or_current(spelling)._device,
        scoped_place=places.scoped_place,
        as_operand=as_operand,
        asarray=lambda data, dtype, place: asarray(data, dtype, device=place),
        dispatch_state=choice.dispatch_state,
        route=routing.route,
        choose=routing.choose,
        mover=routing.MOVER,
        leave_device=routing.leave_device,
        record=_imported_on_use("oarlock._dispatch.profile", "record_kernel"),
        clone=clone,
        astype=astype,
        take=take,
        index_copy=index_copy,
        where=_where,
        true_positions=true_positions,
        read_advanced=read_advanced,
        write_advanced=writes.track_advanced_write,
        gradients_enabled=grad_mode.enabled,
        track_op=tracking.track_op,
        track_index=writes.track_index,
        track_write=writes.track_write,
        track_in_place=writes.track_in_place,
        open_blocks=modes.open_blocks,
        precision=modes.precision,
        trace=modes.trace,
        runs_eagerly=modes.runs_eagerly,
        record_call=_imported_on_use("oarlock._recording.calls", "record_call"),
        record_index=_imported_on_use("oarlock._recording.calls", "record_index"),
    )
