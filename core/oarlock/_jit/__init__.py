"""`to_static`: the front end that records eager functions in a graph, and runs them as plans."""
