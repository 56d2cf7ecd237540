"""Every op, declared once and grouped by family."""

import os
from importlib import import_module


def declare_all() -> None:
    """Import every family, since backends register kernels for the ops that are declared."""
    for family in __path__:
        for folder, _, names in os.walk(family):
            package = __name__ + folder.removeprefix(family).replace(os.sep, ".")
            for name in sorted(names):
                if name.endswith(".py") and not name.startswith(("_", ".")):
                    import_module(f"{package}.{name.removesuffix('.py')}")
