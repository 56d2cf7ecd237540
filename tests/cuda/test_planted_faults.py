"""The stand-in notices faults in the radix sort, in gathered inputs and in the ends of rows."""

import pytest

from tests.cuda import emulation
from tests.support import run_process

SORT = "ol.randint(0, 256, [5000]).astype('uint8')", "x.argsort()"


@pytest.mark.parametrize(
    ("file", "old", "new", "make", "compute"),
    [
        ("radix.cuh", "__syncwarp();  // All have read their digit's count.", "", *SORT),
        ("radix.cuh", "__syncthreads();  // The tile is sorted.", "", *SORT),
        ("map.cuh", "offset = span.next_row;", "{}", "ol.randn([263, 1001])", "x + x[0]"),
        (
            "normalise.cuh",
            "begin_ += head, end_ -= tail",
            "end_ -= tail",
            "ol.randn([3, 1001])",
            "ol.nn.functional.softmax(x)",
        ),
    ],
    ids=["warp out of step", "missing barrier", "pack past its row", "misaligned row"],
)
def test_a_planted_fault_is_caught(standin, tmp_path, file, old, new, make, compute):
    script = f"""if True:
        import oarlock as ol
        compute, x = lambda x: {compute}, {make}
        found = ol.stack([compute(x.to("gpu")) for _ in range(3)])  # Threads run in both orders.
        print("launched", flush=True)
        print("right" if ol.allclose(found.to("cpu"), compute(x)) else "wrong")
    """
    assert run_process("-c", script, **standin).stdout.split() == ["launched", "right"]
    planted = emulation.with_fault(standin, tmp_path, file, old, new)
    result = run_process("-c", script, **planted)
    assert result.stdout.split() == ["launched"] + ["wrong"] * (result.returncode == 0)
