"""From bytes to records to `Example`s: one small file for each layout."""
