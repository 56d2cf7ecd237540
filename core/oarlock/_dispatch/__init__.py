"""Backends, and the rules that choose among them. The runtime caches what these modules decide."""
