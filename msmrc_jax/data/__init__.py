"""From files to examples, token rows and batches."""
