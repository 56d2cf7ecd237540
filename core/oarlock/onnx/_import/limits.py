"""What keeps the work of a load in proportion to the files. docs/limits.md states these."""

MOST_NESTING = 24  # Of subgraphs and calls of functions.
MOST_AXES = 64
FREE_BYTES, TIMES_THE_FILES = 8 << 20, 16


class Allowance:
    """The bytes that may still come of unfolding functions, sparse tensors and external data."""

    def __init__(self) -> None:
        self._left = FREE_BYTES

    def earn(self, file_bytes: int) -> None:
        self._left += TIMES_THE_FILES * file_bytes

    def spend(self, count: int) -> None:
        self._left -= count
        if self._left < 0:
            raise ValueError(
                "its functions, sparse tensors or external data unfold to more than the limit, "
                f"which is {FREE_BYTES >> 20} MiB and {TIMES_THE_FILES} times the size of its files"
            )
