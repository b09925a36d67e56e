"""Builds packed rows for the model tests."""

import numpy as np


def pack(rows, length, pad_id=0):
    """Rows of token lists -> tokens, types, positions and segments."""
    arrays = np.zeros((4, len(rows), length), np.int32)
    arrays[0] = pad_id
    for row, sequences in enumerate(rows):
        start = 0
        for segment, tokens in enumerate(sequences, 1):
            positions = np.arange(len(tokens))
            columns = tokens, positions >= 3, positions, np.full(len(tokens), segment)
            arrays[:, row, start : start + len(tokens)] = columns
            start += len(tokens)
    return tuple(arrays)


def sequences(*lengths, seed=0):
    rng = np.random.default_rng(seed)
    return [rng.integers(5, 100, length).tolist() for length in lengths]
