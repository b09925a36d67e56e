"""From a question to an answer with its quote, to quotes alone, or to "not in these documents"."""

import dataclasses
import functools
import itertools
import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

from msmrc_jax.answer import Answer
from msmrc_jax.artifacts import hub
from msmrc_jax.artifacts.stored import open_model
from msmrc_jax.devices.platforms import prefers_onnx
from msmrc_jax.documents.index import Documents
from msmrc_jax.documents.quotes import Quote, sentences_around
from msmrc_jax.example import Example
from msmrc_jax.formats.values import Id, json_ready
from msmrc_jax.inference.networks import Runtime, ranker_networks
from msmrc_jax.inference.reader import Reader, open_reader

logger = logging.getLogger(__name__)

DEFAULT_MODEL = "google/flan-t5-large"
DEFAULT_RANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"

_DEFAULT_MODEL_SETTINGS: dict[str, Any] = {"beams": 1, "null_answer": "yes"}
_CANDIDATES = 30
_QUOTES = 3
# The ranker's logit for the best quote. Between the two, only an answer brings its quotes out.
_LIKELY_LOGIT = 2.0
_HOPELESS_LOGIT = -2.0
_SURE_CONFIDENCE = 0.55

_AUXILIARY = "am|is|are|was|were|do|does|did|can|could|will|would|should|must|may|has|have"
_YES_NO_QUESTION = re.compile(rf"\s*({_AUXILIARY})\b(?!.*\b(or|how|what|which)\b)", re.I)
# A reader answers only one half of such a question.
_SECOND_QUESTION = re.compile(r"\band (how|what|when|where|which|who|why)\b", re.I)
_ITEM = re.compile(r"^(?:•|\(?\w{1,3}[.)]) (?P<words>.*)", re.MULTILINE)
_BULLET = re.compile(r"\s?• ")

Marks = tuple[tuple[int, int], ...]


class Ranking(NamedTuple):
    """A question's best quotes, and the ranker's logit for the first."""

    example: Example  # Whose passages are the quotes, under their headings.
    quotes: tuple[Quote, ...]
    logit: float

    @property
    def is_likely(self) -> bool:
        """Whether the quotes are worth showing, whatever the reader says."""
        return self.logit >= _LIKELY_LOGIT


@dataclasses.dataclass(frozen=True)
class Reply:
    """`text` is the answer, if it is sure. The first quote supports it, where `marks` say."""

    id: Id | None
    question: str
    quotes: tuple[Quote, ...] = ()
    text: str | None = None
    confidence: float = 0.0
    marks: Marks = ()

    def to_dict(self) -> dict[str, Any]:
        """The record that `msmrc ask` writes."""
        quotes = [quote.to_dict() for quote in self.quotes]
        if self.marks:
            quotes[0]["marks"] = [list(mark) for mark in self.marks]
        return {
            "id": json_ready(self.id),
            "question": self.question,
            "answer": self.text,
            "confidence": self.confidence,
            "quotes": quotes,
        }


class Asker:
    """Searches, ranks and reads. The reader loads when it is first needed, after any quotes."""

    def __init__(
        self,
        documents: Documents,
        model: str | None,
        settings: Mapping[str, Any],
        step: int | None = None,
        revision: str | None = None,
    ) -> None:
        """`settings` are keywords of `Reader.load`, but their `ranker` ranks the quotes."""
        self._documents = documents
        model = model or DEFAULT_MODEL
        defaults = dict(_DEFAULT_MODEL_SETTINGS) if model == DEFAULT_MODEL else {}
        if defaults and prefers_onnx():
            defaults["engine"] = "onnx_int8"
        settings = defaults | dict(settings)
        ranker = settings.pop("ranker", DEFAULT_RANKER)
        self._runtime = Runtime(workers=settings.pop("workers", 1))
        self._open_model = functools.partial(open_model, model, step, revision, settings)
        for name, pinned in ((ranker, None), (model, revision)):
            if size := hub.bytes_to_download(name, pinned):
                logger.info("%s is a download of %s MB, needed once.", name, f"{size / 1e6:,.0f}")
        holder = open_model(ranker, settings={"ranker": ranker})
        self._ranker = ranker_networks(holder, self._runtime)["ranker"]

    @functools.cached_property
    def _reader(self) -> Reader:
        return open_reader(self._open_model(), self._runtime, warns_if_uncalibrated=False)

    def rank(self, question: Example) -> Ranking:
        found = self._documents.quotes(question.question, _CANDIDATES)
        candidates = Example(question.question, [quote.to_passage() for quote in found])
        (scores,) = self._ranker.score([candidates], [list(range(len(found)))])
        logits = scores.relevance
        best = _distinct(found[index] for index in sorted(logits, key=lambda index: -logits[index]))
        passages = [quote.to_passage() for quote in best]
        example = Example(question.question, passages, question.answers, question.id)
        return Ranking(example, best, max(logits.values(), default=_HOPELESS_LOGIT))

    def read(
        self, rankings: Sequence[Ranking], abstain: bool = True, **settings: Any
    ) -> list[Reply]:
        """Takes the keywords of `Reader.answer_batch`."""
        is_read = [ranking.logit > _HOPELESS_LOGIT or not abstain for ranking in rankings]
        examples = [one.example for one in itertools.compress(rankings, is_read)]
        read = self._reader.answer_batch(examples, abstain=abstain, **settings) if examples else []
        answers = iter(read)
        return [
            _reply(ranking, next(answers) if was_read else Answer(None), abstain)
            for ranking, was_read in zip(rankings, is_read, strict=True)
        ]

    def answer_batch(self, examples: Iterable[Example], **settings: Any) -> list[Reply]:
        return self.read([self.rank(example) for example in examples], **settings)

    def warm_up(self) -> None:
        self._reader.warm_up()


def _distinct(ranked: Iterable[Quote]) -> tuple[Quote, ...]:
    """The best quotes, without any that better ones have already said."""
    kept: list[Quote] = []
    for quote in ranked:
        if len(kept) < _QUOTES and quote.text not in "\n".join(better.text for better in kept):
            kept.append(quote)
    return tuple(kept)


def _reply(ranking: Ranking, answer: Answer, abstain: bool) -> Reply:
    """Gives the answer only if one quote bears it out, and puts that quote first."""
    example = ranking.example
    is_quoted = ranking.is_likely or answer.text is not None
    quotes_alone = Reply(example.id, example.question, ranking.quotes if is_quoted else ())
    if answer.text is None or not (support := _support(ranking, answer)):
        return quotes_alone
    text, quote, marks = support
    start = marks[0][0]
    end = marks[-1][1]
    text = _BULLET.sub(", ", text).removeprefix(", ")
    is_whole = not _is_part_of_list(quote.text, start, end)
    if _YES_NO_QUESTION.match(example.question) and text.lower() not in ("yes", "no"):
        # A few words may say the opposite of their sentence.
        text = _ITEM.sub(r"\g<words>", sentences_around(quote.text, start, end))
        is_whole = True
    is_whole &= not _SECOND_QUESTION.search(example.question)
    is_whole &= "\ufffd" not in text or "\ufffd" in quote.text  # The model could not spell it.
    is_whole &= not any("length limit" in warning for warning in answer.warnings)
    if abstain and not (is_whole and answer.confidence >= _SURE_CONFIDENCE):
        return quotes_alone
    quotes = (quote, *(other for other in ranking.quotes if other is not quote))
    return Reply(example.id, example.question, quotes, text, answer.confidence, marks)


def _support(ranking: Ranking, answer: Answer) -> tuple[str, Quote, Marks] | None:
    """The answer without headings, and the quote that it cites, or else any that has its words."""
    text = str(answer.text)
    if len({span.passage for span in answer.spans}) == 1:
        index = answer.spans[0].passage
        quote = ranking.quotes[index]
        headings = ranking.example.passages[index].removesuffix(quote.text)
        offset = len(headings)
        marks = sorted((max(span.start - offset, 0), span.end - offset) for span in answer.spans)
        if all(end > 0 for _, end in marks):
            if any(span.start < offset for span in answer.spans):
                text = text.split(f"{headings.split()[-1]} ", 1)[-1]
            return text, quote, tuple(marks)
    words = re.compile(rf"(?<!\w){re.escape(text)}(?!\w)", re.IGNORECASE)
    for quote in ranking.quotes:
        if found := words.search(quote.text):
            return text, quote, (found.span(),)
    return None


def _is_part_of_list(text: str, start: int, end: int) -> bool:
    """Whether the characters take some items of a list, from their first word, and not all."""
    items = list(_ITEM.finditer(text))
    taken = [item for item in items if start <= item.start("words") < end]
    if len(taken) < 2:
        return bool(taken)
    return any(
        item.end() + 1 == taken[0].start() or taken[-1].end() + 1 == item.start() for item in items
    )
