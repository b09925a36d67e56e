"""Reading comprehension where the answer is not one span of the text."""
