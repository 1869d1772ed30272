"""What every layer shares: the error type, limits, text, threads and the query engine."""
