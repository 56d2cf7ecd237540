"""The saved models that hold calls of every op. Files are added, and never changed."""

import json
from pathlib import Path

from oarlock._declare.catalog import OPS
from tests.formats.saved_models import samples_of, save_calls

FIRST_OPS = Path(__file__).with_name("version_1") / "ops.json"
LATER_OPS = Path(__file__).with_name("later_ops")


def files():
    return [FIRST_OPS, *sorted(LATER_OPS.glob("*.json"))]


def missing():
    """Return the built-in ops that no file calls."""
    kept = {name for path in files() for name in json.loads(path.read_text())["op_versions"]}
    return [info for name, info in OPS.items() if "." not in name and name not in kept]


def save_missing():
    for info in missing():
        LATER_OPS.mkdir(exist_ok=True)
        save_calls(LATER_OPS / info.name, [(info, sample) for sample in samples_of(info)])
