"""Networks and search. Arrays in, arrays out: no text."""
