"""Generate the answer, and extract its rationale from the same encoder (Li et al.)."""
