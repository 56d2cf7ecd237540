"""What every other package builds on: dtypes, places, threads, modes and messages."""
