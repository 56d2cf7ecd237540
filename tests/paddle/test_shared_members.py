"""`install` changes some of Tensor's methods for oarlock's own code too, which must not mind."""

import ast

from tests.support import ROOT

# With these arguments they mean the same to both: none, or an axis that cannot be `()`.
REDUCTIONS = {"all", "any", "count_nonzero", "logsumexp", "max", "mean", "min", "prod", "sum"}
NEVER = {"cumprod", "nonzero", "repeat", "std", "take_along_axis", "var"}
NOT_TENSORS = {"builtins", "itertools", "math", "np", "ol", "scope", "statistics", "global_scope()"}


def is_never_empty(axis):
    if isinstance(axis, ast.Tuple):
        return any(not isinstance(item, ast.Starred) for item in axis.elts)
    return isinstance(axis, ast.Constant | ast.UnaryOp | ast.BinOp)


def doubtful_calls(source):
    for node in ast.walk(ast.parse(source)):
        if not (isinstance(node, ast.Call) and isinstance(node.func, ast.Attribute)):
            continue
        name, owner = node.func.attr, ast.unparse(node.func.value)
        axes = [*node.args[:1], *(item.value for item in node.keywords if item.arg == "axis")]
        is_of_one = list(map(ast.unparse, axes)) == ["axis"]
        takes_axes = name in REDUCTIONS or (name in ("squeeze", "unsqueeze") and not is_of_one)
        is_doubtful = name in NEVER or (takes_axes and not all(map(is_never_empty, axes)))
        is_explicit = any(item.arg == "as_tuple" for item in node.keywords)
        if is_doubtful and not is_explicit and owner not in NOT_TENSORS:
            yield f"{node.lineno}: {ast.unparse(node)}"


def test_the_check_finds_them():
    source = "x.sum(axes); x.var(); x.sum((0, *axes)); sum(x, axes); x.max(axis=(*axes,))"
    assert len(list(doubtful_calls(source))) == 3


def test_the_core_calls_functions_where_the_methods_change():
    paths = (ROOT / "core/oarlock").rglob("*.py")
    found = [
        f"{path.relative_to(ROOT)}:{call}"
        for path in paths
        if not {"paddle", "_kit"} & set(path.relative_to(ROOT).parts)  # The kit's are NumPy's.
        for call in doubtful_calls(path.read_text("utf-8"))
    ]
    assert not found, "\n".join(found)
