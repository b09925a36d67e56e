"""Words, sentences, tokens, windows, alignment and parsing. NumPy only."""
