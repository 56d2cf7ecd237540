"""The kit on a place whose memory the host cannot read."""

from tests.support import KERNEL_OPS, run_python


def test_native_kernels(check):
    status, kernels = check("remote")
    messages = {op: item["message"] for (op, _), item in kernels.items()}
    assert status == 1 and messages["clone"] is None and messages["remainder"] is None
    assert "past the end" in messages["floor"] and "modified an input" in messages["ceil"]


def test_every_op_has_samples_there(check):
    status, kernels = check("visitor --quick --dtype float32 --dtype int32 --dtype bool")
    assert status == 0, [item for item in kernels.values() if item["fault"]]
    assert {op for op, _ in kernels} == {info.name for info in KERNEL_OPS}


def test_samples_are_alike_on_every_place_whatever_is_current(plugins):
    code = """
        import numpy as np
        from oarlock.introspect import find_op

        ol.set_device("remote")
        for layout in ("contiguous", "transposed", "strided", "broadcast", "offset"):
            here, there = (
                next(find_op("abs").samples("int32", (2, 3), layout=layout, **place)).args[0]
                for place in ({}, {"device": "remote"})
            )
            assert (here.place.kind, there.place.kind) == ("cpu", "remote")
            assert here.tolist() == there.tolist() and here.strides == there.strides
            print(there.strides, np.asarray(here).ctypes.data % 16 if layout == "offset" else "")
        args, kwargs = next(find_op("zeros").samples("int32", (2,)))
        print(ol.zeros(*args, **kwargs).place)
    """
    lines = [line.strip() for line in run_python(code, PYTHONPATH=str(plugins)).splitlines()]
    assert lines.pop(3) in ("(0, 1)", "(1, 0)")
    assert lines == ["(3, 1)", "(1, 2)", "(-6, 2)", "(3, 1) 4", "cpu"]
