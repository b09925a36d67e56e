"""File layouts. Each reader turns a file into rows; `records` turns a row into an Example."""
