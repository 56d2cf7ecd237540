"""Recording calls as nodes of a graph, for programs, traces, loads and decompositions."""
