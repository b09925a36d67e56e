"""Words, labels and the composition of answers. NumPy only."""
