"""Files: checkpoints and saved programs, written atomically."""
