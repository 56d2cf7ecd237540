"""The conformance kit, which compares a backend's kernels with the reference."""

from oarlock._kit.case import Case
from oarlock._kit.check import check_backend
from oarlock._kit.report import BackendReport, KernelReport
from oarlock._kit.result import check_result

__all__ = ["BackendReport", "Case", "KernelReport", "check_backend", "check_result"]
