"""Devices, stored models and batched prediction: what training and `Reader` share."""
