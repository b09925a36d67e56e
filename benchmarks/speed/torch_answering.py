"""The peers in answering: transformers and CTranslate2, from text to text."""

import os
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import torch
import transformers

from benchmarks.speed.rounds import Answerer, Question, Reply

# By device. The CPU's are the fastest that we found for these peers on two cores.
_ENCODER_BATCH = {"cpu": 8, "cuda": 512}
_GENERATOR_BATCH = {"cpu": 8, "cuda": 64}
_CTRANSLATE2_BATCH = 32
_MAX_LENGTH = 512
_MAX_SPAN = 30
T5_TEMPLATE = "question: {question} context: {passage}"
_NULL_TEMPLATE = (
    'Read this and answer the question. If the question is unanswerable, say "unanswerable".'
    " {passage} {question}?"
)
_NULL_THRESHOLD = 0.3

transformers.logging.set_verbosity_error()
transformers.logging.disable_progress_bar()


# From tokenised pairs of a question and a passage to each pair's outputs.
Predictor = Callable[[Any], Sequence[list[np.ndarray]]]


class _Prediction(NamedTuple):
    """A question and a passage as tokens, and each of the model's outputs for them."""

    encoding: Any
    outputs: list[np.ndarray]


def rank_then_read(name: str, device: str = "cpu", dtype: str = "float32") -> Answerer:
    """A cross-encoder scores every passage, and a one-span reader of its size reads the best."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    ranker = _load(
        transformers.AutoModelForSequenceClassification, name, device, dtype, num_labels=1
    )
    reader = _load(transformers.AutoModelForQuestionAnswering, name, device, dtype, num_labels=2)
    predict = partial(_predict, tokenizer, device)
    return two_stages(tokenizer, partial(predict, ranker), partial(predict, reader))


def shortlist_then_read(name: str, shortlist_ranker: str, size: int) -> Answerer:
    """`rank_then_read`, on the `size` passages that a faster cross-encoder likes best."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(shortlist_ranker)
    kind = transformers.AutoModelForSequenceClassification
    ranker = _load(kind, shortlist_ranker, "cpu", "float32", num_labels=1)
    read = rank_then_read(name)

    def answer(questions: Sequence[Question]) -> list[Reply]:
        pairs = [(q.text, passage) for q in questions for passage in q.passages]
        encoded = tokenizer(pairs, truncation=True, max_length=_MAX_LENGTH)
        logits = (outputs[0].item() for outputs in _predict(tokenizer, "cpu", ranker, encoded))
        kept = [np.argsort([-next(logits) for _ in q.passages])[:size].tolist() for q in questions]
        shortened = [
            Question(q.text, [q.passages[index] for index in indices])
            for q, indices in zip(questions, kept, strict=True)
        ]
        return [
            Reply(reply.text, indices[reply.passage])
            for reply, indices in zip(read(shortened), kept, strict=True)
        ]

    return answer


def two_stages(tokenizer: Any, ranker: Predictor, reader: Predictor) -> Answerer:
    """Ranks every passage, and reads the best."""

    def predict(model: Predictor, pairs: list[tuple[str, str]]) -> list[_Prediction]:
        encoded = tokenizer(pairs, truncation=True, max_length=_MAX_LENGTH)
        return list(map(_Prediction, encoded.encodings, model(encoded)))

    def answer(questions: Sequence[Question]) -> list[Reply]:
        pairs = [(q.text, passage) for q in questions for passage in q.passages]
        logits = (prediction.outputs[0].item() for prediction in predict(ranker, pairs))
        best = [int(np.argmax([next(logits) for _ in q.passages])) for q in questions]
        pairs = [(q.text, q.passages[index]) for q, index in zip(questions, best, strict=True)]
        predictions = predict(reader, pairs)
        return [
            Reply(_best_span(passage, prediction), index)
            for (_, passage), prediction, index in zip(pairs, predictions, best, strict=True)
        ]

    return answer


def generate(
    name: str, beams: int, max_tokens: int, device: str = "cpu", dtype: str = "float32"
) -> Answerer:
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = _load(transformers.AutoModelForSeq2SeqLM, name, device, dtype)

    @torch.inference_mode()
    def answer(questions: Sequence[Question]) -> list[Reply]:
        prompts = _prompts(tokenizer, questions)
        texts: dict[int, str] = {}
        for batch in _sorted_batches(prompts, _GENERATOR_BATCH[device]):
            inputs = _padded(tokenizer, {"input_ids": [prompts[index] for index in batch]}, device)
            ids = model.generate(**inputs, num_beams=beams, max_new_tokens=max_tokens).cpu()
            texts |= zip(batch, tokenizer.batch_decode(ids, skip_special_tokens=True), strict=True)
        return [Reply(texts[index].strip()) for index in range(len(prompts))]

    return answer


def answer_or_refuse(name: str, max_tokens: int) -> Answerer:
    """One question at a time. It encodes once, and generates nothing if it refuses."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model = _load(transformers.AutoModelForSeq2SeqLM, name, "cpu", "float32")
    null_ids = torch.tensor([tokenizer.encode("unanswerable", add_special_tokens=False)])

    @torch.inference_mode()
    def answer(question: Question) -> Reply:
        encoded = model.encoder(torch.tensor(_prompts(tokenizer, [question], _NULL_TEMPLATE)))
        mean_loss = model(encoder_outputs=encoded, labels=null_ids).loss
        if torch.exp(-mean_loss * null_ids.numel()) > _NULL_THRESHOLD:
            return Reply("")
        (ids,) = model.generate(encoder_outputs=encoded, max_new_tokens=max_tokens)
        return Reply(tokenizer.decode(ids, skip_special_tokens=True))

    return lambda questions: list(map(answer, questions))


def ctranslate2(
    name: str,
    template: str,
    beams: int,
    max_tokens: int,
    length_penalty: float,
    precision: str,
    parallel_batches: int = 1,
) -> Answerer:
    """Its search is the one that transformers and we call early stopping."""
    from ctranslate2 import Translator, converters

    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    # Our side must answer every question, so this one may not stop at the null answer either.
    null_start = tokenizer.tokenize("unanswerable")[:1]
    with tempfile.TemporaryDirectory() as folder:
        converters.TransformersConverter(name).convert(folder, force=True)
        threads = (os.cpu_count() or 1) // parallel_batches
        model = Translator(
            folder, compute_type=precision, inter_threads=parallel_batches, intra_threads=threads
        )

    def answer(questions: Sequence[Question]) -> list[Reply]:
        results = model.translate_batch(
            list(map(tokenizer.convert_ids_to_tokens, _prompts(tokenizer, questions, template))),
            beam_size=beams,
            length_penalty=length_penalty,
            max_decoding_length=max_tokens,
            suppress_sequences=[null_start],
            max_batch_size=min(_CTRANSLATE2_BATCH, -(-len(questions) // parallel_batches)),
        )
        ids = [tokenizer.convert_tokens_to_ids(result.hypotheses[0]) for result in results]
        texts = tokenizer.batch_decode(ids, skip_special_tokens=True)
        return [Reply(text.strip()) for text in texts]

    return answer


def _load(kind: Any, name: str, device: str, dtype: str, **settings: Any) -> Any:
    return kind.from_pretrained(name, dtype=getattr(torch, dtype), **settings).to(device).eval()


@torch.inference_mode()
def _predict(tokenizer: Any, device: str, model: Any, encoded: Any) -> list[list[np.ndarray]]:
    """The model's outputs for each tokenised pair, from batches of similar length."""
    running = []
    for batch in _sorted_batches(encoded["input_ids"], _ENCODER_BATCH[device]):
        rows = {key: [values[index] for index in batch] for key, values in encoded.items()}
        running.append((batch, model(**_padded(tokenizer, rows, device)).to_tuple()))
    outputs = {}
    for batch, tensors in running:
        arrays = [tensor.float().cpu().numpy() for tensor in tensors]
        outputs |= {index: [array[row] for array in arrays] for row, index in enumerate(batch)}
    return [outputs[index] for index in range(len(outputs))]


def _padded(tokenizer: Any, rows: dict[str, list[list[int]]], device: str) -> dict[str, Any]:
    """By way of NumPy, which converts lists several times faster than the tokenizer does."""
    padded = tokenizer.pad(rows)
    return {key: torch.from_numpy(np.array(values)).to(device) for key, values in padded.items()}


def _best_span(passage: str, prediction: _Prediction) -> str:
    """The text whose start and end logits have the highest sum."""
    encoding = prediction.encoding
    starts, ends = prediction.outputs
    inside = [index for index, sequence in enumerate(encoding.sequence_ids) if sequence == 1]
    sums = starts[inside, None] + ends[inside]
    allowed = np.tril(np.triu(np.ones_like(sums, bool)), _MAX_SPAN)
    first, last = divmod(int(np.where(allowed, sums, -np.inf).argmax()), len(inside))
    offsets = encoding.offsets
    return passage[offsets[inside[first]][0] : offsets[inside[last]][1]]


def _prompts(
    tokenizer: Any, questions: Sequence[Question], template: str = T5_TEMPLATE
) -> list[list[int]]:
    texts = [
        template.format(question=q.text.strip(), passage=" ".join(q.passages)) for q in questions
    ]
    texts = [text.replace("??", "?") for text in texts]  # A template may bring its own.
    return tokenizer(texts, truncation=True, max_length=_MAX_LENGTH)["input_ids"]


def _sorted_batches(ids: Sequence[Sequence[int]], size: int) -> list[list[int]]:
    """The indices of `ids`, longest first, in batches."""
    order = sorted(range(len(ids)), key=lambda index: -len(ids[index]))
    return [order[start : start + size] for start in range(0, len(order), size)]
