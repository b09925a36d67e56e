"""A user's changes to a stored model's settings. One that would do nothing is refused."""

import dataclasses
import difflib
from collections.abc import Collection, Mapping
from typing import Any

from msmrc_jax.config.answering import Decoding, ModelSpec, SpanDecoding
from msmrc_jax.config.keys import READER_SETTINGS
from msmrc_jax.errors import InputError
from msmrc_jax.tasks import registry
from msmrc_jax.tasks.spans import composers

_ONLY_GENERATORS = ("fusion", "overflow", "prompt", "max_answer_length")
_ONLY_WITH_WORD_SCORES = ("composer", "composer_options", "parser", "pointer_weight")
# Settings whose names are easily taken for another's.
_PROBABLY_MEANT = {
    "threshold": "abstain_threshold",
    "beams": "top_k",
    "max_answer_length": "max_span_length",
    "max_span_length": "max_answer_length",
    "read_passages": "answer_passages",
    "answer_passages": "read_passages",
    "length_penalty": "length_weight",
    "length_weight": "length_penalty",
}


def with_settings(
    spec: ModelSpec, decoding: Decoding, settings: Mapping[str, Any]
) -> tuple[ModelSpec, Decoding]:
    """Checks and applies keywords of `Reader.load`, such as `{"threshold": 0.3}`."""
    checked = {}
    for name, value in settings.items():
        if name not in READER_SETTINGS:
            (nearest,) = difflib.get_close_matches(name, READER_SETTINGS, n=1, cutoff=0)
            raise InputError(f"unknown setting {name!r}; did you mean {nearest!r}?")
        checked[name] = READER_SETTINGS[name].check(value)
    of_spec = {name: checked[name] for name in checked if hasattr(spec, name)}
    of_decoding = {name: checked[name] for name in checked if hasattr(decoding, name)}
    return dataclasses.replace(spec, **of_spec), dataclasses.replace(decoding, **of_decoding)


def refuse_unread(
    names: Collection[str], spec: ModelSpec, decodings: list[Decoding], heads: Collection[str]
) -> None:
    """Refuses a setting that a model with these heads reads under none of the `decodings`."""
    unread = [_unread_settings(spec, decoding, heads) for decoding in decodings]
    for name in names:
        if all(name in reasons for reasons in unread):
            meant = _PROBABLY_MEANT.get(name)
            is_read = meant and meant not in unread[0]
            advice = f"did you mean {meant}?" if is_read else "leave it out"
            raise InputError(f"{name} would do nothing, since {unread[0][name]}; {advice}")


def _unread_settings(spec: ModelSpec, decoding: Decoding, heads: Collection[str]) -> dict[str, str]:
    """The settings that can't change this model's answers, each with the reason."""
    kind = "a generator" if spec.generative else "a span reader"
    foreign = [
        name
        for name in READER_SETTINGS
        if not hasattr(spec, name) and not hasattr(decoding, name) and name != "workers"
    ]
    foreign += () if spec.generative else _ONLY_GENERATORS
    reasons = dict.fromkeys(foreign, f"this model is {kind}")
    if not decoding.shortlist:
        reasons["shortlist_ranker"] = "shortlist is 0"
    if spec.task not in registry.BUILT_IN:  # A plugin may read any of the rest.
        return reasons

    if "pointer" not in heads:
        reasons["pointer_weight"] = "this model has no pointer"
    if isinstance(decoding, SpanDecoding):
        return _unread_by_span_reader(spec, decoding, heads) | reasons

    if not spec.architecture.generative:
        reasons["restore_characters"] = "only T5's and BART's answers are mended"
        reasons["null_answer"] = "only T5 and BART learn to say that there is no answer"
    if spec.fusion:
        reasons["overflow"] = "fusion reads every passage whole"
    for_overlap = ("pointer_weight", "length_weight")
    if "rationale" not in heads:
        reasons |= dict.fromkeys(("rationale", *for_overlap), "this model has no rationale head")
    elif decoding.rationale == "logit_sum":
        return dict.fromkeys(for_overlap, "only rationale=expected_overlap reads it") | reasons
    return reasons


def _unread_by_span_reader(
    spec: ModelSpec, decoding: SpanDecoding, heads: Collection[str]
) -> dict[str, str]:
    readers_of: dict[str, list[str]] = {}
    for composer_name, composer in composers.BUILT_IN.items():
        for name in composer.reads or ():
            readers_of.setdefault(name, []).append(composer_name)

    reasons = {} if "yes_no" in heads else {"yes_no": "this model never says yes or no"}
    if spec.task == "onespan":
        unread = (*_ONLY_WITH_WORD_SCORES, *readers_of)
        return reasons | dict.fromkeys(unread, "this model points at one span")
    composer = composers.COMPOSERS[decoding.composer]
    for name, readers in readers_of.items():
        if composer.reads is not None and name not in composer.reads:
            reasons[name] = f"only composer={' or '.join(readers)} reads it"
    if not composer.options:
        reasons["composer_options"] = f"the composer {decoding.composer} has no options"
    if spec.null_answer != "yes":
        reasons["max_span_length"] = "the composer decides how long spans are"
    if "pointer" not in heads:
        reasons["null_answer"] = "this model has no pointer"
    return reasons
