"""Every op, declared once and grouped by family."""

import os
from functools import cache
from importlib import import_module


@cache
def declare_all() -> None:
    """Import every family. `import oarlock` declares only the ops of its own namespace."""
    for family in __path__:
        for folder, _, names in os.walk(family):
            package = __name__ + folder.removeprefix(family).replace(os.sep, ".")
            for name in sorted(names):
                if name.endswith(".py") and not name.startswith(("_", ".")):
                    import_module(f"{package}.{name.removesuffix('.py')}")
