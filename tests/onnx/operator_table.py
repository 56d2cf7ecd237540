"""The table of operators in docs/onnx.md, which `python -m tests.refresh` writes from the code."""

import re

from onnx import defs

from oarlock.onnx import _operators  # noqa: F401
from oarlock.onnx._import import schemas
from oarlock.onnx._registry import BUILT_IN
from tests.support import ROOT

PAGE = ROOT / "docs/onnx.md"


def rows():
    own = {*BUILT_IN, ("", "Constant")}
    standard = {
        (x.domain, x.name): x for x in defs.get_all_schemas() if x.domain in schemas.NEWEST_OPSETS
    }
    yield from ("| Domain | Implemented | Refused |", "|---|---|---|")
    for domain in sorted({domain for domain, _ in own | standard.keys()}):
        implemented, refused = [], []
        for key in sorted(key for key in own | standard.keys() if key[0] == domain):
            if key in own:
                implemented.append(key[1])
            elif schemas.has_body(standard[key]):
                implemented.append(f"*{key[1]}*")
            else:
                refused.append(key[1])
        lacking = ", ".join(refused) if domain in schemas.NEWEST_OPSETS else "The others"
        yield f"| `{domain or 'ai.onnx'}` | {', '.join(implemented)} | {lacking} |"


def current():
    table = "\n".join(rows())
    return re.sub(
        r"(?s)(?<=<!-- operators -->\n).*(?=<!-- end -->)", table + "\n", PAGE.read_text("utf-8")
    )
