"""`python -m tests.refresh` brings every file that follows from the declarations up to date."""

import sys

from tests.formats import kept_ops
from tests.onnx import operator_table
from tests.surface import stubs, surface

if __name__ == "__main__":
    current = surface.current()
    if broken := surface.breaks(surface.recorded(), current):
        sys.exit("\n".join(["Nothing was written, since this breaks the public surface:", *broken]))
    surface.record(current)
    stubs.METHODS.write_text(stubs.current(), "utf-8")
    kept_ops.save_missing()
    operator_table.PAGE.write_text(operator_table.current(), "utf-8")
