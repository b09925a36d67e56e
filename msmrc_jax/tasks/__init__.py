"""The methods that a config's `task` can name.

Each has three parts. A featurizer turns an example into rows of tokens, a model turns rows into
logits, and a composer turns those into an answer. Only the model imports JAX.
"""
