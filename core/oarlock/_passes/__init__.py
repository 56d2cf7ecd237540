"""Passes, which rewrite a graph into one that gives the same results sooner."""
