"""Our speed beside its peers: `python -m benchmarks.speed --help`."""
