"""Answering. `answering.answer` is the whole way from questions to answers: start reading there."""
