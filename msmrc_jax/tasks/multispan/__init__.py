"""Score every word, and compose the answer from several spans (Zhang et al.)."""
