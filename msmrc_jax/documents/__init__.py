"""A folder of files -> passages with their places, and search over them. No JAX."""
