"""Public checkpoints, as loaded, against transformers. Run with -s."""

import numpy as np
import pytest
import torch
import transformers

from msmrc_jax import Reader, read_examples, score
from msmrc_jax.artifacts.stored import open_weights

pytestmark = pytest.mark.full

SQUAD_1 = "distilbert/distilbert-base-cased-distilled-squad"
SQUAD_2 = "deepset/tinyroberta-squad2"
FLAN = "google/flan-t5-small"
RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
PASSAGE = "The lighthouse was first lit in 1987.[4] Its lamp stands 64 metres above the sea."


@pytest.mark.parametrize("ranker", ["model", RANKER])
def test_only_a_squad_2_reader_refuses_an_on_topic_question(ranker):
    question = "Who designed the lighthouse's lamp?"
    assert Reader.load(SQUAD_1).answer(question, PASSAGE).text
    reader = Reader.load(SQUAD_2, ranker=ranker)
    assert reader.answer(question, PASSAGE).text is None
    assert reader.answer("When was the lighthouse first lit?", PASSAGE).text == "1987"


def test_a_fact_is_found_beyond_the_length_that_a_reader_was_trained_on():
    passage = "The garden wall was painted in the spring. " * 48 + "The clinic has 38 beds."
    assert Reader.load(SQUAD_2).answer("How many beds does the clinic have?", passage).text == "38"
    assert open_weights(RANKER).spec.max_length == 512


@torch.no_grad()
def test_flan_refuses_by_the_probability_that_transformers_gives_its_word():
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(FLAN)
    tokenizer = transformers.AutoTokenizer.from_pretrained(FLAN)
    word = tokenizer("unanswerable", add_special_tokens=False, return_tensors="pt").input_ids
    order = (
        'Read this and answer the question. If the question is unanswerable, say "unanswerable".'
    )
    reader = Reader.load(FLAN)
    for question, text in [("When was it first lit", "1987"), ("Who won the election", None)]:
        inputs = tokenizer(f"{order}\n\n{PASSAGE}\n\n{question}?", return_tensors="pt")
        null = np.exp(-model(**inputs, labels=word).loss.item() * word.shape[1])
        odds = (0.3 / 0.7) / (null / (1 - null))
        answer = reader.answer(question, PASSAGE)
        assert (answer.text, answer.score) == (text, pytest.approx(odds / (1 + odds), abs=1e-3))


@torch.no_grad()
def answer_with_null_rule(model, tokenizer, example):
    """The best span of up to 30 tokens, unless the first token beats it in every window."""
    (passage,) = example.passages
    windows = tokenizer(
        example.question.strip(),
        passage,
        truncation="only_second",
        max_length=384,
        stride=128,
        return_overflowing_tokens=True,
        return_offsets_mapping=True,
    )
    candidates = []
    null_logits = []
    for index, offsets in enumerate(windows["offset_mapping"]):
        output = model(torch.tensor([windows["input_ids"][index]]))
        logits = output.start_logits[0, :, None].numpy() + output.end_logits[0].numpy()
        null_logits.append(logits[0, 0])
        in_passage = np.array(windows.sequence_ids(index)) == 1
        allowed = np.tril(np.triu(np.outer(in_passage, in_passage)), 29)
        first, last = np.unravel_index(np.where(allowed, logits, -np.inf).argmax(), logits.shape)
        candidates.append((logits[first, last], passage[offsets[first][0] : offsets[last][1]]))
    best_logit, text = max(candidates)
    return text if best_logit >= min(null_logits) else None


def test_squad_2_scores_as_under_transformers(shared):
    examples = list(read_examples(shared / "data" / "squad2" / "dev.json"))
    model = transformers.AutoModelForQuestionAnswering.from_pretrained(SQUAD_2)
    tokenizer = transformers.AutoTokenizer.from_pretrained(SQUAD_2)
    texts = {example.id: answer_with_null_rule(model, tokenizer, example) for example in examples}
    theirs = score(texts, examples)["f1"]
    ours = score(Reader.load(SQUAD_2).answer_batch(examples), examples)["f1"]
    print(f"\n{SQUAD_2}: F1 {ours:.1f}, and {theirs:.1f} under transformers")
    assert ours == pytest.approx(theirs, abs=1)
