"""The methods. Each has a featurizer, a model and a composer; only the model imports JAX."""
