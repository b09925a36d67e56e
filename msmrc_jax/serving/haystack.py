"""A Haystack component with the inputs and outputs of its `ExtractiveReader`."""

from typing import Any

from haystack import Document, ExtractedAnswer, component

from msmrc_jax.answer import Answer
from msmrc_jax.inference.reader import Reader


@component
class MsmrcReader:
    """Answers a query from documents. `settings` are keywords of `Reader.load`.

    An answer's `score` is its confidence, and `meta["spans"]` has each of its spans. With
    `no_answer`, one more has None as its `data`. That one comes first when the reader abstains.
    """

    def __init__(
        self,
        model: str,
        top_k: int = 20,
        score_threshold: float | None = None,
        no_answer: bool = True,
        settings: dict[str, Any] | None = None,
    ) -> None:
        self.model = str(model)
        self.top_k = top_k
        self.score_threshold = score_threshold
        self.no_answer = no_answer
        self.settings = settings or {}
        self._reader: Reader | None = None

    def warm_up(self) -> None:
        self._reader = self._reader or Reader.load(self.model, **self.settings)

    @component.output_types(answers=list[ExtractedAnswer])
    def run(
        self,
        query: str,
        documents: list[Document],
        top_k: int | None = None,
        score_threshold: float | None = None,
        no_answer: bool | None = None,
    ) -> dict[str, list[ExtractedAnswer]]:
        if not documents:
            return {"answers": []}
        self.warm_up()
        assert self._reader is not None
        top_k = top_k or self.top_k
        no_answer = self.no_answer if no_answer is None else no_answer
        threshold = self.score_threshold if score_threshold is None else score_threshold

        passages = [{"text": document.content or "", "id": document.id} for document in documents]
        best = self._reader.answer(query, passages, abstain=no_answer, top_k=top_k)
        found = [answer for answer in (best, *best.alternatives) if answer.text]
        answers = [_extracted(query, answer, documents) for answer in found]
        if no_answer:
            # The answers are sorted by score, and the first must be what the reader decided.
            rival = found[0].confidence if found else 0.0
            score = min(1 - best.score, rival) if best.text else max(1 - best.score, rival)
            answers.insert(1 if best.text else 0, ExtractedAnswer(query=query, score=score))
        answers.sort(key=lambda answer: -answer.score)
        return {"answers": [answer for answer in answers if answer.score >= (threshold or 0)]}


def _extracted(query: str, answer: Answer, documents: list[Document]) -> ExtractedAnswer:
    """`document_offset` reaches from the first span to the last in the first cited document."""
    spans = [span for span in answer.spans if span.passage == answer.spans[0].passage]
    edges = [edge for span in spans for edge in (span.start, span.end)]
    return ExtractedAnswer(
        query=query,
        score=answer.confidence,
        data=answer.text,
        document=documents[spans[0].passage] if spans else None,
        document_offset=ExtractedAnswer.Span(min(edges), max(edges)) if spans else None,
        meta={"spans": [span.to_dict() for span in answer.spans]},
    )
