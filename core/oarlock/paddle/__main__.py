"""`python -m oarlock.paddle script.py [arguments]` runs a script that imports `paddle`."""

import runpy
import sys
from pathlib import Path

from oarlock import paddle

__all__: list[str] = []


def _main() -> None:
    if len(sys.argv) < 2 or not (script := Path(sys.argv[1])).exists():
        cause = f"there is no file {sys.argv[1]}\n" if len(sys.argv) > 1 else ""
        sys.exit(f"{cause}usage: python -m oarlock.paddle script.py [arguments]")
    del sys.argv[0]
    sys.path[: not sys.flags.safe_path] = [
        str(script.resolve().parent),
        str(Path(__file__).with_name("_on_path")),
    ]
    paddle.install()
    runpy.run_path(sys.argv[0], run_name="__main__")


if __name__ == "__main__":
    _main()
