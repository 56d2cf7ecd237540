from tests.dispatch.conftest import new_device  # noqa: F401
