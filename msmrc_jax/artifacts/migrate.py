"""Brings the `msmrc.json` of an earlier release up to the present format, in memory.

Formats 1 and 2 held one flat config, with the tuned settings and two calibrations beside it.
"""

from collections.abc import Collection, Mapping
from typing import Any

from msmrc_jax.config.answering import GeneratorDecoding, ModelSpec, SpanDecoding, fields_from
from msmrc_jax.config.source import knows_styles

# How a model behaves that was stored before a key existed. These values never change.
_BEFORE_THE_KEY = {
    "model.revision": "",
    "model.inherit": False,
    "model.layers": 0,
    "model.attention_backend": "auto",
    "model.relevance_hidden_layer": True,
    "model.null_answer": "no",
    "model.prompt": "",
    "model.overflow": "cut",
    "model.max_spans": 9,
    "model.adds_words": False,
    "data.hold_out_one_in": 20,
    "data.split_version": 1,
    "data.encoding": "",
    "data.language": "",
    "data.sample_passages": False,
    "loss.yes_no_weight": 1.0,
    "loss.rationale": "token_mean",
    "loss.rationale_boundary_weight": 0.0,
    "loss.null_anchor_weight": 0.0,
    "loss.extra": (),
    "train.deterministic": False,
    "train.trackers": (),
    "decode.composer_options": (),
    "decode.style": "",
    "decode.joining": "clean",
    "decode.yes_no": True,
    "decode.pointer_weight": 0.0,
    "decode.shortlist": 0,
    "decode.shortlist_ranker": "cross-encoder/ms-marco-TinyBERT-L2-v2",
    "decode.engine": "jax",
    "decode.read_passages": 0,
    "decode.top_k": 1,
    "decode.rationale": "logit_sum",
    "decode.prefer_supported": False,
}
# Keys that are gone, each with the value at which it did nothing.
_REMOVED = {
    "model.bfloat16_products": False,
    "model.joint_passages": False,
    "model.rationale_feedback": False,
    "data.recase_share": 0.0,
    "decode.choice": "likeliest",
    "decode.beam_temperature": 1.0,
    "decode.rationale_weight": 0.0,
    "decode.rationale_candidate": False,
}
_THRESHOLD = "decode.abstain_threshold"
# The fingerprint of `sample:dev` when it had 20 rows. A run that began with it may still resume.
_SMALLER_SAMPLE_DEV = ["c4167296b3a6057e478b2c3f0bc8ea12d1067f0921f691394e013872aaf6289c"]
# Those of the sample's other files, before and after their rows gained well-formed answers.
_SAME_SAMPLE = {
    "59ff67607b999eb1add4ea64915ce832c467cf47c104ce35b5e6f2830cc7254b": (
        "533e55647ab16b668f3e1d9f8c7326f50785aa0c561a0e0b16079adefec887f6"
    ),
    "461950319d6dc889c7e43848021a4dbf8c2d6a69f8f4411ab816b601791d4e71": (
        "0f6e8c80d34770f492bfa81ff5d60a8f8104c0318fac9327c9449eeff7287f51"
    ),
    "c237c761a9ec88ebc5cdfe99952daeda02dddb8ba661cf72694fe9ffe83c1055": (
        "d2ec1252e2ee005fae7ffe02c5d0c2a4231731fd219ca3c54b55473d7e8284c8"
    ),
}
_NO_MINIMUM_RISK = (
    "it was stored with minimum-risk choice, which is gone, so it now answers with its"
    " likeliest beam; `msmrc tune` calibrates its confidence for that"
)
_NO_RECASING = "it began with data.recase_share, which is gone, so it trains on without recasing"


def upgrade(
    fields: Mapping[str, Any], generative_tasks: Collection[str]
) -> tuple[dict[str, Any], list[str]]:
    """Returns the fields of format 3, and what the user should know about the change."""
    config = _BEFORE_THE_KEY | _REMOVED | fields["config"]
    architecture = fields["architecture"]
    generative = config["task"] in generative_tasks or architecture["decoder_layers"] > 0
    config["decode.yes_no"] |= generative  # Generators did not read it.
    is_papers_recipe = config["decode.composer"] in ("ngram", "syntactic")
    if is_papers_recipe and "decode.joining" not in fields["config"]:
        config["decode.joining"] = "plain"
    if config[_THRESHOLD] == 0.5:
        config[_THRESHOLD] = None  # It was the default, which left the choice to tuning.

    dotted = {name.rpartition(".")[2]: name for name in config if name.startswith("decode.")}
    dotted["language"] = "data.language"
    tuned = {dotted.get(name, f"model.{name}"): value for name, value in fields["tuned"].items()}
    settings = config | tuned
    calibration = None
    if fields["calibration"]:
        calibration = _calibration(fields, settings[_THRESHOLD])
        if _THRESHOLD in tuned and tuned[_THRESHOLD] != config[_THRESHOLD]:
            settings[_THRESHOLD] = None

    spec = fields_from(settings, ModelSpec) | {
        "architecture": architecture,
        "generative": generative,
        "knows_styles": knows_styles(config),
        "joint_passages": config["model.joint_passages"],
        "rationale_feedback": config["model.rationale_feedback"],
    }
    training = {
        "config": {name: value for name, value in config.items() if name not in _REMOVED},
        "chosen": [],
        "data": {
            key: list(map(_present_fingerprint, files))
            for key, files in fields["data"].items()
            if files != _SMALLER_SAMPLE_DEV
        },
        "finished": fields["finished"],
        # Only a run that was started in format 1 lacks this field, whatever its version is now.
        "freezes_final_norm": fields.get("shipped_configs") is None,
        "selects_by": "rouge_l",
    }
    upgraded = {
        "spec": spec,
        "decoding": fields_from(settings, GeneratorDecoding if generative else SpanDecoding),
        "calibration": calibration,
        "backbone_commit": fields.get("backbone_commit"),
        "checksums": fields.get("checksums", {}),
        "training": training if config["data.train"] else None,
    }
    notices = []
    if generative and settings["decode.choice"] == "minimum_risk":
        notices.append(_NO_MINIMUM_RISK)
    if config["data.recase_share"] and not fields["finished"]:
        notices.append(_NO_RECASING)
    return upgraded, notices


def upgrade_evaluation(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A saved evaluation's settings. Only a removed choice stays, since no model now matches it."""
    kept = {name: value for name, value in settings.items() if name not in _REMOVED}
    if settings.get("decode.choice") == "minimum_risk":
        kept["decode.choice"] = "minimum_risk"
    return kept


def _present_fingerprint(fingerprint: str) -> str:
    digest, space, options = fingerprint.partition(" ")
    return _SAME_SAMPLE.get(digest, digest) + space + options


def _calibration(fields: Mapping[str, Any], threshold: float | None) -> dict[str, Any]:
    of_score = fields["calibration"]
    of_confidence = fields.get("confidence_calibration")
    weights = None
    if of_confidence and of_confidence["ranker"] == of_score["ranker"]:
        weights = dict(of_confidence["weights"])
        weights.pop("passage_share", None)  # The passages' agreement now stands for it.
    return {
        "ranker_weight": of_score["relevance"],
        "reader_weight": of_score["confidence"],
        "bias": of_score["bias"],
        "threshold": 0.5 if threshold is None else threshold,
        "confidence_weights": weights,
        "ranker": of_score["ranker"],
        "step": None,
        "crowd_weight": 0.0,
    }
