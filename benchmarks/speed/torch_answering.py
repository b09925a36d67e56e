"""The peers in answering: transformers and CTranslate2, from text to text."""

import os
import tempfile
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
import transformers

Question = tuple[str, Sequence[str]]
Answerer = Callable[[Sequence[Question]], list[Any]]

# The fastest sizes that we found for these peers on two cores.
_ENCODER_BATCH, _GENERATOR_BATCH, _CTRANSLATE2_BATCH = 8, 8, 32
_MAX_LENGTH, _MAX_SPAN = 512, 30

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


def rank_then_read(name: str) -> Answerer:
    """A cross-encoder, then a one-span reader of its size. Gives each passage's index and span."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ranker = transformers.AutoModelForSequenceClassification.from_pretrained(name).eval()
    reader = transformers.AutoModelForQuestionAnswering.from_pretrained(name, num_labels=2).eval()

    def run(model: Any, pairs: list[tuple[str, str]]) -> list[tuple[Any, list[torch.Tensor]]]:
        encoded, results = tokenizer(pairs, truncation=True, max_length=_MAX_LENGTH), {}
        for batch in _sorted_batches(encoded["input_ids"], _ENCODER_BATCH):
            rows = {key: [values[i] for i in batch] for key, values in encoded.items()}
            outputs = model(**tokenizer.pad(rows, return_tensors="pt")).to_tuple()
            results |= {i: [out[row] for out in outputs] for row, i in enumerate(batch)}
        return [(encoded[i], results[i]) for i in range(len(pairs))]

    @torch.inference_mode()
    def answer(questions: Sequence[Question]) -> list[tuple[int, str]]:
        scored = iter(run(ranker, [(q, text) for q, texts in questions for text in texts]))
        best = [int(np.argmax([next(scored)[1][0] for _ in texts])) for _, texts in questions]
        pairs = [(q, texts[index]) for (q, texts), index in zip(questions, best, strict=True)]
        answers = []
        for (_, text), (encoding, (starts, ends)) in zip(pairs, run(reader, pairs), strict=True):
            own = [i for i, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
            sums = starts[own, None] + ends[own]
            allowed = torch.ones_like(sums, dtype=torch.bool).triu().tril(_MAX_SPAN)
            first, last = divmod(int(sums.masked_fill(~allowed, -1e9).argmax()), len(own))
            answers.append(text[encoding.offsets[own[first]][0] : encoding.offsets[own[last]][1]])
        return list(zip(best, answers, strict=True))

    return answer


def generate(name: str, beams: int, limit: int) -> Answerer:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = transformers.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32).eval()

    @torch.inference_mode()
    def answer(questions: Sequence[Question]) -> list[str]:
        ids, texts = _prompts(tokenizer, questions), {}
        for batch in _sorted_batches(ids, _GENERATOR_BATCH):
            inputs = tokenizer.pad({"input_ids": [ids[i] for i in batch]}, return_tensors="pt")
            out = model.generate(**inputs, num_beams=beams, max_new_tokens=limit)
            texts |= zip(batch, tokenizer.batch_decode(out, skip_special_tokens=True), strict=True)
        return [texts[i].strip() for i in range(len(ids))]

    return answer


def ctranslate2(name: str, beams: int, limit: int, precision: str) -> Answerer:
    """Its search is the one that transformers and we call early stopping."""
    from ctranslate2 import Translator, converters

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    with tempfile.TemporaryDirectory() as folder:
        converters.TransformersConverter(name).convert(folder, force=True)
        model = Translator(folder, compute_type=precision, intra_threads=os.cpu_count() or 1)

    def answer(questions: Sequence[Question]) -> list[str]:
        results = model.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, _prompts(tokenizer, questions))),
            beam_size=beams,
            max_decoding_length=limit,
            max_batch_size=_CTRANSLATE2_BATCH,
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        return [text.strip() for text in tokenizer.batch_decode(ids, skip_special_tokens=True)]

    return answer


def _prompts(tokenizer: Any, questions: Sequence[Question]) -> list[list[int]]:
    texts = [f"question: {q.strip()} context: {' '.join(passages)}" for q, passages in questions]
    return tokenizer(texts, truncation=True, max_length=_MAX_LENGTH)["input_ids"]


def _sorted_batches(ids: Sequence[Sequence[int]], size: int) -> list[list[int]]:
    order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
    return [order[start : start + size] for start in range(0, len(order), size)]
