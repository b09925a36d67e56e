"""Thin commands over the library: the only place with flags, printing and exit codes."""
