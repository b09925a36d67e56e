"""`Reader`: batching, ranking, generation and abstention."""
