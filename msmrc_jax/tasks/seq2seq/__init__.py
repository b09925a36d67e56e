"""The multi-span paper's weakest baseline: a BERT encoder with an LSTM decoder."""
