"""Plans: a graph of calls, improved by passes and then run natively."""
