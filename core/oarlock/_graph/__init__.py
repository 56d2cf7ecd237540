"""The one graph, or IR, that programs, traces and plans share."""

from oarlock import _ops

_ops.declare_all()  # A graph may hold any op, and passes look theirs up by name.
