"""Named splits, the prepared store, packing and the batch plan. No JAX."""
