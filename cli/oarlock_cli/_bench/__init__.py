"""`oarlock bench`."""

from oarlock_cli._bench.command import bench

__all__ = ["bench"]
