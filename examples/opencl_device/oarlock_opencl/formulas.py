"""The elementwise ops in OpenCL C, on vectors. A bool is a char that holds 0 or 1.

`{0}` and so on are the operands and then the attributes, and `{T}` is the type computed in.
"""

from oarlock_opencl.device import TYPES

FLOATS = ["float32"]
NUMBERS = ["int64", *FLOATS]
ALL = list(TYPES)

_COMPARISONS = {
    "equal": "==",
    "not_equal": "!=",
    "less": "<",
    "less_equal": "<=",
    "greater": ">",
    "greater_equal": ">=",
}
_ARITHMETIC = {"add": "+", "subtract": "-", "multiply": "*"}
_MASKS = {"char": "char", "int": "int", "long": "long", "float": "int"}

# The dtypes of each op's kernels, and its formula.
FORMULAS: dict[str, tuple[list[str], str]] = {
    **{op: (NUMBERS, f"{{0}} {sign} {{1}}") for op, sign in _ARITHMETIC.items()},
    **{
        op: (NUMBERS, f"-convert_char16({{0}} {sign} {{1}})")  # A true lane holds -1.
        for op, sign in _COMPARISONS.items()
    },
    **{op: (FLOATS, f"{op}({{0}})") for op in "erf exp floor log relu sqrt tanh".split()},
    **{op: (FLOATS, f"BY_SIZE({op}, {{0}})") for op in ("sin", "cos")},
    "clone": (ALL, "{0}"),
    "astype": (ALL, "{0}"),
    "where": (["bool", *NUMBERS], "select({2}, {1}, -convert_{MASK}16({0}))"),
    "maximum": (NUMBERS, "LARGER({0}, {1})"),
    "minimum": (NUMBERS, "SMALLER({0}, {1})"),
    "clip": (FLOATS, "SMALLER(LARGER({0}, {1}), {2})"),
    "negative": (FLOATS, "-{0}"),
    "abs": (FLOATS, "fabs({0})"),
    "divide": (FLOATS, "{0} / {1}"),
    "pow": (FLOATS, "all({1} == 2.0f) ? {0} * {0} : pow({0}, {1})"),
    "sigmoid": (FLOATS, "1.0f / (1.0f + exp(-{0}))"),
    "gelu": (FLOATS, "gelu({0}, {1}.x != 0)"),
    "hardsigmoid": (FLOATS, "SMALLER(relu({1} * {0} + {2}), ({T})(1))"),
    "hardswish": (
        FLOATS,
        "LARGER({0}, ({T})(-3)) * (SMALLER(relu({0} + 3.0f), ({T})(6)) / 6.0f)",
    ),
    "scaled_add": (FLOATS, "{2} * {0} + ({4}.x != 0 ? {3} * {1} * {1} : {3} * {1})"),
    "adam_step": (FLOATS, "{5} * {0} - {3} * {1} / (sqrt({2}) + {4})"),
}


def formula(op: str, computed_in: str, result: str, arguments: list[str | None]) -> str:
    """Take the scalar types, and a vector's expression for each argument."""
    if op == "astype":
        return _conversion(arguments[0], computed_in, result)
    if op == "clip":
        bounds = zip(arguments, ["", "(float16)(-INFINITY)", "(float16)(INFINITY)"], strict=True)
        arguments = [given or default for given, default in bounds]
    if op in _ARITHMETIC and computed_in != "float":  # Only unsigned integers are sure to wrap.
        unsigned = [f"as_u{computed_in}16({item})" for item in arguments]
        return f"as_{computed_in}16({FORMULAS[op][1].format(*unsigned)})"
    return FORMULAS[op][1].format(*arguments, T=f"{computed_in}16", MASK=_MASKS[computed_in])


def _conversion(value: str | None, source: str, target: str) -> str:
    if target == "char":
        return f"-convert_char16({value} != ({source})(0))"
    if source == "float" and target != "float":
        return f"convert_{target}16_sat({value} == {value} ? {value} : 0.0f)"
    return f"convert_{target}16({value})"
