"""Starting jobs with the mpiexec of the `mpi` extra."""

import subprocess
from importlib import metadata

from tests.support import clean_environment

MPIEXEC = next(item.locate() for item in metadata.files("mpich") if item.name == "mpiexec")


def run_job(*arguments, seconds=300, **variables):
    result = subprocess.run(
        [MPIEXEC, *map(str, arguments)],
        env=clean_environment(MPIEXEC_TIMEOUT=str(seconds), **variables),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    # The status does not tell: mpiexec may end a job that hangs, and then exit with 0.
    assert "TIMED OUT" not in result.stdout, result.stdout + result.stderr
    return result
