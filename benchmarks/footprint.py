"""Measure the time from starting Python to a first result, and the installed size, beside NumPy."""

import os
import re
import subprocess
import sys
import tempfile
from functools import partial
from importlib import metadata, util
from pathlib import Path

from harness import fastest, mean_time, report, select

ROUNDS = 15
FIRST_RESULT = "import {} as xp; x = (xp.asarray([1.0, 2.0]) + 1).sum(); print({})"
CASES = {"start to a first number": "float(x)", "start to a printed tensor": "x"}
SIZE = "installed, with all that is required"
OUR_PACKAGES = "oarlock", "oarlock_cli", "oarlock_cpu", "oarlock_cuda", "oarlock_numpy"

Files = dict[Path, Path]  # Where each lies, by its path within site-packages.


def best_seconds(*scripts: str) -> list[float]:
    with tempfile.TemporaryDirectory() as cache:
        # An install compiles its modules. Here the first round does, whatever the settings.
        variables = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        variables |= {"OARLOCK_BACKEND": "cpu_cpp", "OARLOCK_FALLBACK": "error"}

        def run(script: str) -> None:
            output = subprocess.check_output([sys.executable, "-c", script], env=variables)
            if b"5." not in output:
                sys.exit(f"{script} printed {output!r}")

        timers = {script: partial(mean_time, partial(run, script)) for script in scripts}
        return list(fastest(ROUNDS, timers).values())


def files_of(name: str) -> Files:
    """Return the files of a distribution and of all that it requires here, extras aside."""
    files = {Path(item): item.locate() for item in metadata.files(name) or ()}
    for requirement in metadata.requires(name) or ():
        needed = re.match(r"[\w.-]+", requirement)[0]
        if "extra" not in requirement.partition(";")[2] and any(
            metadata.distributions(name=needed)
        ):
            files |= files_of(needed)
    return files


def our_files() -> Files:
    """An editable install lists only some of its files."""
    return files_of("oarlock") | {
        package / path.relative_to(folder): path
        for package in OUR_PACKAGES
        for folder in util.find_spec(package).submodule_search_locations
        for path in Path(folder).rglob("*")
    }


def megabytes(files: Files) -> float:
    return sum(path.stat().st_size for path in files.values() if path.is_file()) / 1e6


def main() -> None:
    for case in select([*CASES, SIZE], __doc__):
        if case == SIZE:
            report(case, megabytes(our_files()), {"NumPy": megabytes(files_of("numpy"))}, "MB")
        else:
            scripts = (FIRST_RESULT.format(name, CASES[case]) for name in ("oarlock", "numpy"))
            ours, numpy = best_seconds(*scripts)
            report(case, ours, {"NumPy": numpy})


if __name__ == "__main__":
    main()
