"""Metrics, intervals and the tuning of decoding settings."""
