"""Checks on the settings of layers, optimizers and schedules."""

import math
from numbers import Integral, Real


def checked_count(caller: str, name: str, value: object, least: int = 1) -> int:
    if not isinstance(value, Integral) or isinstance(value, bool):
        raise TypeError(f"{caller}: {name} must be an int, got {value!r}")
    if int(value) < least:
        raise ValueError(f"{caller}: {name} must be at least {least}, got {value}")
    return int(value)


def checked_number(
    caller: str, name: str, value: object, least: float = 0, most: float = math.inf
) -> float:
    """Return a finite float that is within the bounds, both of which are allowed."""
    if not isinstance(value, Real) or isinstance(value, bool):
        raise TypeError(f"{caller}: {name} must be a number, got {value!r}")
    number = float(value)
    if not math.isfinite(number):
        raise ValueError(f"{caller}: {name} must be finite, got {value}")
    if not least <= number <= most:
        wanted = f"at least {least}" if most == math.inf else f"from {least} to {most}"
        raise ValueError(f"{caller}: {name} must be {wanted}, got {value}")
    return number


def checked_flag(caller: str, name: str, value: object) -> bool:
    if not hasattr(value, "__bool__") or value not in (False, True):
        raise TypeError(f"{caller}: {name} must be True or False, got {value!r}")
    return bool(value)


def require_choice(caller: str, name: str, value: object, *choices: str) -> None:
    if not isinstance(value, str) or value not in choices:
        wanted = " or ".join(map(repr, choices))
        raise ValueError(f"{caller}: {name} must be {wanted}, got {value!r}")
