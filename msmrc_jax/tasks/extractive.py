"""What span readers share: windows, the encoder, and the pointer, relevance and yes/no heads."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from msmrc_jax.answer import Answer, Span
from msmrc_jax.dataset.packing import Row
from msmrc_jax.dataset.supervision import Sampling, yes_or_no
from msmrc_jax.example import Example
from msmrc_jax.models import losses
from msmrc_jax.models.architecture import Architecture
from msmrc_jax.models.attention import MASKED
from msmrc_jax.models.bert import Encoder
from msmrc_jax.models.heads import TokenHead
from msmrc_jax.tasks import base, span_labels
from msmrc_jax.tasks.base import Counts, DeviceBatch, Features, Params, Reading, Scores, Term
from msmrc_jax.text.tokenizer import Tokenizer
from msmrc_jax.text.windows import Passage, Window

# These read a sequence's first token; the others read every token.
_SEQUENCE_HEADS: tuple[str, ...] = ("relevance", "yes_no")


class Choice(NamedTuple):
    """The ranges of a passage's words that go into the answer."""

    ranges: list[tuple[int, int]]
    warning: str = ""


class ExtractiveTask(base.Task):
    """On its own, a cross-encoder: it ranks passages. Subclasses also read them."""

    def __init__(
        self, config: ConfigDict, architecture: Architecture, tokenizer: Tokenizer
    ) -> None:
        super().__init__(config, architecture, tokenizer)
        self._encoder = Encoder(architecture, self.numerics)
        self._frame = tokenizer.pair_frame()
        self._head_names = set(self.heads())

    def heads(self) -> dict[str, TokenHead]:
        model, width = self.config.model, self.architecture.width
        heads = {"relevance": TokenHead(1, width)} if model.relevance_head else {}
        return heads | ({"yes_no": TokenHead(3, width)} if model.yes_no_head else {})

    def init(self, key: Array) -> Params:
        params = {"backbone": self._encoder.init(key, *base.blank_inputs())["params"]}
        vector = jnp.zeros((1, self.architecture.width))
        for index, (name, head) in enumerate(self.heads().items()):
            params[name] = head.init(jax.random.fold_in(key, index), vector)["params"]
        return params

    def sampling(self) -> Sampling:
        data = self.config.data
        if not self.config.model.relevance_head:
            return Sampling()
        return Sampling(data.negatives, data.borrow_share, data.unanswerable_share)

    def idle_heads(self, counts: Counts) -> list[str]:
        lessons = {"relevance": "negative passages", "yes_no": span_labels.YES_NO_COUNT}
        return [head for head, lesson in lessons.items() if not counts[lesson]]

    def features(self, example: Example, order: Sequence[int]) -> Features:
        features, head = self._begin(example, order, self._frame)
        self._add_window_rows(features, head, self._frame)
        return features

    def label(self, features: Features, counts: Counts) -> list[Row]:
        yes_no = yes_or_no(features.example.answers or ()) if "yes_no" in self._head_names else None
        return span_labels.label_rows(features, yes_no, "pointer" in self._head_names, counts)

    def anchor(self, initial: Params) -> Params | None:
        if self.config.loss.anchor_weight and {"relevance"} <= initial.keys() & self._head_names:
            return {name: initial[name] for name in ("backbone", "relevance")}
        return None

    def teach(self, anchor: Params, batch: DeviceBatch) -> DeviceBatch:
        return {**batch, "anchor_relevance": self._logits(anchor, batch)["relevance"][..., 0]}

    def loss(self, params: Params, batch: DeviceBatch, key: Array) -> dict[str, Term]:
        logits, terms = self._logits(params, batch, key), {}
        if "words" in logits:
            scores, labels = logits["words"][..., 0], batch["word_labels"]
            if self.config.loss.word == "squared":
                errors = (jax.nn.sigmoid(scores) - labels) ** 2
            else:
                errors = losses.binary_cross_entropy(scores, labels)
            terms["word"] = Term(jnp.sum(errors * batch["word_mask"]), batch["span_weight"].sum())
        if "pointer" in logits:
            terms["boundary"] = _boundary_loss(logits["pointer"], batch)
        if "relevance" in logits:
            scores = logits["relevance"][..., 0]
            errors = losses.binary_cross_entropy(scores, batch["relevant"])
            terms["relevance"] = Term.weighted(errors, batch["relevance_weight"])
            if "anchor_relevance" in batch:
                errors = (scores - batch["anchor_relevance"]) ** 2
                terms["anchor"] = Term.weighted(errors, batch["relevance_weight"])
        if "yes_no" in logits:
            errors = losses.cross_entropy(logits["yes_no"], batch["answer_kind"])
            terms["yes_no"] = Term.weighted(errors, batch["kind_weight"])
        return terms

    def coefficients(self, progress: Float[Array, ""]) -> Mapping[str, float]:
        names = ("word", "boundary", "relevance", "anchor")
        return {name: self.config.loss[f"{name}_weight"] for name in names} | {"yes_no": 1.0}

    def predict(self, params: Params, batch: DeviceBatch) -> dict[str, dict[str, Array]]:
        logits = self._logits(params, batch)
        slots = {name: logits.pop(name) for name in _SEQUENCE_HEADS if name in logits}
        return {"token": logits, "slot": slots}

    def gather(self, features: Features, outputs: list[Row]) -> Scores:
        scores = Scores(features.example, warnings=features.warnings)
        for index, windows in features.windows.items():
            reading = self._read(features.passages[index], windows, outputs)
            best = outputs[windows[0].row]
            if "relevance" in best:
                best = max((outputs[w.row] for w in windows), key=lambda row: row["relevance"][0])
                scores.relevance[index] = float(best["relevance"][0])
            if "yes_no" in best:
                reading = dataclasses.replace(reading, yes_no=_yes_or_no(best["yes_no"]))
            scores.readings[index] = reading
        return scores

    def decode(self, batch: Sequence[Scores], settings: ConfigDict) -> list[Answer]:
        chosen = [scores.ranking()[: settings.answer_passages] for scores in batch]
        readings = [
            s.readings[i] for s, indices in zip(batch, chosen, strict=True) for i in indices
        ]
        choices, answers = iter(self._choose(readings, settings)), []
        for scores, indices in zip(batch, chosen, strict=True):
            own = {index: next(choices) for index in indices}
            if yes_no := scores.readings[indices[0]].yes_no:
                answers.append(Answer(yes_no, spans=(_evidence(scores, indices[0]),)))
                continue
            spans = tuple(scores.span(i, *words) for i in own for words in own[i].ranges)
            warnings = tuple(f"passage {i}: {own[i].warning}" for i in own if own[i].warning)
            answers.append(Answer(" ".join(s.text for s in spans), spans=spans, warnings=warnings))
        return answers

    def _read(self, passage: Passage, windows: list[Window], outputs: list[Row]) -> Reading:
        return Reading(passage.words, np.zeros(len(passage.words)), 0.0)

    def _choose(self, readings: list[Reading], settings: ConfigDict) -> list[Choice]:
        return [Choice([reading.best_span]) for reading in readings]

    def _logits(
        self, params: Params, batch: DeviceBatch, key: Array | None = None
    ) -> dict[str, Float[Array, "rows tokens_or_slots outputs"]]:
        """The outputs of the heads that `params` has; with dropout when given a key."""
        hidden = self._encoder.apply(
            {"params": params["backbone"]},
            *base.encoder_inputs(batch),
            train=key is not None,
            rngs=None if key is None else {"dropout": key},
        )
        assert isinstance(hidden, jax.Array)
        first = jnp.take_along_axis(hidden, batch["first_tokens"][..., None], axis=1)
        pooling = "relu" if self.architecture.family == "distilbert" else "tanh"
        return {
            name: base.apply_head(params[name], first, pooling)
            if name in _SEQUENCE_HEADS
            else base.apply_head(params[name], hidden)
            for name in params
            if name != "backbone"
        }


def _boundary_loss(logits: Float[Array, "rows length 2"], batch: DeviceBatch) -> Term:
    """Cross-entropy of start and end. A sequence's first token stands for "not in this window"."""
    slots = jnp.arange(batch["first_tokens"].shape[1]) + 1
    allowed = (batch["in_passage"] > 0) | (batch["positions"] == 0)
    member = (batch["segments"][:, None] == slots[:, None]) & allowed[:, None]
    log_totals = jax.nn.logsumexp(jnp.where(member[..., None], logits[:, None], MASKED), axis=2)
    targets = jnp.stack([batch["start"], batch["end"]], -1) + batch["first_tokens"][..., None]
    errors = log_totals - jnp.take_along_axis(logits, targets, axis=1)
    return Term.weighted(errors.mean(-1), batch["boundary_weight"])


def _yes_or_no(logits: Float[np.ndarray, "3"]) -> str | None:
    span, yes, no = logits
    return None if span > np.logaddexp(yes, no) else "Yes" if yes >= no else "No"


def _evidence(scores: Scores, passage: int) -> Span:
    """The sentence that the model scores highest."""
    reading = scores.readings[passage]
    sentences = reading.words.sentences
    inside = np.flatnonzero(sentences == np.bincount(sentences, reading.word_scores).argmax())
    return scores.span(passage, int(inside[0]), int(inside[-1]) + 1)
