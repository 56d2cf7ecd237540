"""The version of Paddle whose behaviour this follows."""

__all__ = ["commit", "cuda", "cudnn", "full_version", "major", "minor", "patch", "rc"]

full_version = "3.3.1"
major, minor, patch = full_version.split(".")
rc, commit = "0", "oarlock"


def cuda() -> str:
    """Return "False", as Paddle does when it was built with no CUDA toolkit."""
    return "False"


cudnn = cuda
