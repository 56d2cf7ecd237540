"""From a ModelProto to a graph of operators, and from that to calls of ops."""
