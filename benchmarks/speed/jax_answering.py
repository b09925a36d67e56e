"""Our side in answering: `Reader`, as a user calls it."""

from collections.abc import Sequence
from typing import Any

from benchmarks.speed.rounds import Answerer, Question, Reply
from msmrc_jax import Answer, Example, Reader, load_config


def span_reader(name: str, warm_up: bool = False, **settings: Any) -> Answerer:
    reader = Reader.load(name, **settings)
    if warm_up:
        reader.warm_up()
    return lambda questions: [
        Reply(answer.text or "", answer.spans[0].passage) for answer in _answers(reader, questions)
    ]


def generator(name: str, beams: int, max_tokens: int, **settings: Any) -> Answerer:
    search = {"beams": beams, "max_answer_length": max_tokens, "length_penalty": 1.0}
    # The peers have the family's own prompt, and cut their input.
    as_peers = {"null_answer": "no", "overflow": "cut", "max_length": 512, "yes_no": True}
    # A baseline checkout may lack some of these settings.
    config = load_config()
    known = {key: as_peers[key] for key in as_peers if key in config.model or key in config.decode}
    return trained_generator(name, engine="jax", **search, **known | settings)


def trained_generator(name: str, **settings: Any) -> Answerer:
    """Decodes as the model's own settings say, apart from `settings`."""
    reader = Reader.load(name, **settings)
    return lambda questions: [Reply(answer.text or "") for answer in _answers(reader, questions)]


def answer_or_refuse(name: str, max_tokens: int) -> Answerer:
    """One question at a time. A refusal has no text."""
    search = {"beams": 1, "max_answer_length": max_tokens, "engine": "onnx_int8"}
    reader = Reader.load(name, null_answer="yes", yes_no=True, **search)
    return lambda questions: [Reply(reader.answer(*question).text or "") for question in questions]


def prompt_of(name: str) -> str:
    """The text that the model reads, as a template, so that a peer can give it the same."""
    reader = Reader.load(name, ranker="order")
    (row,) = reader.task.featurizer.features(Example("zebra", "walrus"), [0]).rows
    text = reader.model.tokenizer.decode(row["tokens"][:-1].tolist())
    return text.replace("zebra", "{question}").replace("walrus", "{passage}")


def _answers(reader: Reader, questions: Sequence[Question]) -> list[Answer]:
    examples = (Example(question.text, question.passages) for question in questions)
    return reader.answer_batch(examples, abstain=False)
