"""What span readers share. On its own it is a cross-encoder, which only ranks passages."""
