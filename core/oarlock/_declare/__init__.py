"""The vocabulary in which ops are declared."""
