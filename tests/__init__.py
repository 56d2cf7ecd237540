"""The test suite. Its folders mirror the source, and `tests.support` has what they share."""
