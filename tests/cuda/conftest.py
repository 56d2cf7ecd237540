import sys
from pathlib import Path

import pytest

collect_ignore_glob = [] if sys.platform == "linux" else ["test_*.py"]


@pytest.fixture(scope="session")
def standin(request, tmp_path_factory):
    """Gives the variables under which a new process finds the stand-in's GPUs."""
    from tests.cuda import emulation

    cache = getattr(request.config, "cache", None)
    return emulation.build(cache.mkdir("standin") if cache else tmp_path_factory.mktemp("standin"))


@pytest.fixture(scope="session")
def whole_standin(standin):
    """The same, for a run that launches most kernels."""
    from tests.cuda import emulation

    return emulation.build(Path(standin["STANDIN_BUILT"]).parent, ahead=True)
