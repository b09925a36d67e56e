"""The generators: REAG, which also extracts its rationale (Li et al.), and an LSTM baseline."""
