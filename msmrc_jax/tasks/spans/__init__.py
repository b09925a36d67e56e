"""The span readers: one span, or several that are composed from word scores (Zhang et al.)."""
