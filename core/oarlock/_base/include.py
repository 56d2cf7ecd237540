import os


def get_include() -> str:
    """Return the folder of `oarlock.h`, the header that native backends build against."""
    return os.path.join(os.path.dirname(os.path.dirname(__file__)), "include")
