"""The one graph, or IR, that programs, traces and plans share."""
