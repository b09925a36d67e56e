"""A reader in other people's systems: behind HTTP, and in their frameworks' pipelines."""
