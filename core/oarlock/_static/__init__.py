"""Static programs: the front end that records calls in a graph, and runs it with an Executor."""
