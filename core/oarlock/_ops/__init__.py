"""Every op, declared once and grouped by family."""

import os
from importlib import import_module


def declare_all() -> None:
    """Import every family, since backends register kernels for the ops that are declared."""
    for folder in __path__:
        for name in sorted(os.listdir(folder)):
            if name.endswith(".py") and not name.startswith(("_", ".")):
                import_module(f"{__name__}.{name.removesuffix('.py')}")
