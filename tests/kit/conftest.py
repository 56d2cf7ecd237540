import json
import shutil
import subprocess
from pathlib import Path

import pytest

import oarlock as ol
from tests.support import install_plugins, run_process

HERE = Path(__file__).parent
LIBRARIES = {
    "planted": ["planted.c"],
    "mended": ["planted.c", "-DMENDED"],
    "spinning": ["planted.c", "-DSPINNING"],
    "remote": ["remote.c"],
}


@pytest.fixture(scope="session")
def plugins(tmp_path_factory):
    """A folder that installs planted.py and remote.py, for a process with it on PYTHONPATH."""
    folder = tmp_path_factory.mktemp("plugins")
    install_plugins(folder, planted="", remote="")
    for name in ("planted.py", "remote.py"):
        shutil.copy(HERE / name, folder)
    for name, arguments in LIBRARIES.items():
        flags = ["-std=c99", "-Wall", "-Werror", "-shared", "-fPIC", f"-I{ol.get_include()}"]
        subprocess.run(
            ["cc", *flags, *arguments, "-o", folder / f"lib{name}.so"], cwd=HERE, check=True
        )
    return folder


@pytest.fixture(scope="session")
def check(plugins):
    """Runs `oarlock check --json`, and gives its status and the kernels that it ran."""

    def run(arguments):
        command = "-m", "oarlock_cli", "check", "--json", *arguments.split()
        result = run_process(*command, PYTHONPATH=str(plugins))
        assert result.stdout, result.stderr
        kernels = json.loads(result.stdout)["kernels"]
        ran = {(item["op"], item["dtype"]): item for item in kernels}
        return result.returncode, {k: v for k, v in ran.items() if v["status"] != "unsupported"}

    return run
