"""What is stored: a model's metadata, exports, checkpoints, and models on the Hub."""
