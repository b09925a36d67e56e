"""A checkpoint's tokenizer files, and what its other files say about `tokenizer.json`.

transformers lets `tokenizer_config.json` overrule `tokenizer.json`, and takes added tokens from
three files. A model was trained on that reading, so this module follows it.
"""

import json
from pathlib import Path
from typing import Any

# The text of each file, by its name.
Files = dict[str, str]
# The contents of tokenizer.json, in the `tokenizers` library's format.
Spec = dict[str, Any]

SPEC = "tokenizer.json"
SETTINGS = "tokenizer_config.json"
_SPECIAL_TOKENS = "special_tokens_map.json"
_ADDED_TOKENS = "added_tokens.json"
_OLDER_VOCABULARIES = (
    "vocab.txt",
    "vocab.json",
    "spiece.model",
    "spm.model",
    "sentencepiece.bpe.model",
)

# These classes use tokenizer.json as it is, whatever the settings say.
_GENERIC_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")
# Each setting's name in BERT's normalizer.
_NORMALIZER_SETTINGS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}


def read_files(folder: Path) -> Files:
    """A folder's tokenizer files. tokenizer.json is made from older files if it is missing."""
    paths = [folder / name for name in (SPEC, SETTINGS, _SPECIAL_TOKENS, _ADDED_TOKENS)]
    files = {path.name: path.read_text("utf-8") for path in paths if path.is_file()}
    if SPEC not in files:
        files[SPEC] = _convert_older_files(folder)
    return files


def settings_of(files: Files) -> dict[str, Any]:
    return json.loads(files.get(SETTINGS, "{}"))


def apply_other_files(spec: Spec, files: Files) -> bool:
    """Changes `spec` to agree with the other files, and returns whether they differed."""
    before = _without_vocabulary(spec)
    settings = settings_of(files)
    if settings.get("tokenizer_class") not in _GENERIC_CLASSES:
        _apply_normalizer_settings(spec, settings)
        _apply_prefix_space(spec, settings)
    _add_missing_tokens(spec, files)
    return _without_vocabulary(spec) != before


def _without_vocabulary(spec: Spec) -> str:
    return json.dumps({name: part for name, part in spec.items() if name != "model"})


def _apply_normalizer_settings(spec: Spec, settings: dict[str, Any]) -> None:
    """A setting that is not stated keeps tokenizer.json's value."""
    stated = {
        option: settings[name] for name, option in _NORMALIZER_SETTINGS.items() if name in settings
    }
    if not stated or not _components(spec.get("pre_tokenizer"), "BertPreTokenizer"):
        return
    normalizers = _components(spec.get("normalizer"), "BertNormalizer")
    for normalizer in normalizers:
        normalizer.update(stated)
    lowercases = bool(_components(spec.get("normalizer"), "Lowercase"))
    if not normalizers and stated.get("lowercase", lowercases) != lowercases:
        defaults = {"clean_text": True, "handle_chinese_chars": True, "strip_accents": None}
        spec["normalizer"] = {"type": "BertNormalizer", **defaults, **stated}


def _apply_prefix_space(spec: Spec, settings: dict[str, Any]) -> None:
    """Whether a text's first word is read as if it came after a space."""
    wanted = settings.get("add_prefix_space")
    if wanted is None:
        return
    for splitter in _components(spec.get("pre_tokenizer"), "ByteLevel"):
        if splitter["add_prefix_space"] != wanted:
            splitter["add_prefix_space"] = wanted
            # The post-processor trims that space from the offsets, so it must know of it too.
            for kind in ("ByteLevel", "RobertaProcessing"):
                for processor in _components(spec.get("post_processor"), kind):
                    processor["add_prefix_space"] = wanted
    # T5's class ignores this setting.
    if str(settings.get("tokenizer_class")).startswith("XLMRoberta"):
        for splitter in _components(spec.get("pre_tokenizer"), "Metaspace"):
            if (splitter.get("prepend_scheme") != "never") != wanted:
                splitter["prepend_scheme"] = "always" if wanted else "never"
                splitter.pop("add_prefix_space", None)  # The older spelling of the same option.


def _add_missing_tokens(spec: Spec, files: Files) -> None:
    settings = settings_of(files)
    listed = settings.get("added_tokens_decoder")
    if listed is None:
        named = settings | json.loads(files.get(_SPECIAL_TOKENS, "{}"))
        special = _special_tokens(named)
        listed = {
            index: {"content": content, "special": content in special}
            for content, index in json.loads(files.get(_ADDED_TOKENS, "{}")).items()
        }
    known = {token["content"] for token in spec.get("added_tokens", [])}
    for index, token in listed.items():
        if token["content"] not in known:
            special_token = token.get("special", False)
            defaults = dict.fromkeys(["single_word", "lstrip", "rstrip"], False)
            defaults |= {"special": special_token, "normalized": not special_token}
            spec.setdefault("added_tokens", []).append({**defaults, **token, "id": int(index)})


def _special_tokens(settings: dict[str, Any]) -> set[str]:
    """The texts of `pad_token`, `additional_special_tokens` and the like."""
    tokens = []
    for name, value in settings.items():
        if name.endswith(("_token", "_special_tokens")):
            tokens += value if isinstance(value, list) else [value]
    return {str(token.get("content") if isinstance(token, dict) else token) for token in tokens}


def _components(stage: dict[str, Any] | None, kind: str) -> list[dict[str, Any]]:
    """The components of one type in a stage of the pipeline, which may be a sequence of them."""
    if stage is None:
        return []
    if stage.get("type") != "Sequence":
        return [stage] if stage.get("type") == kind else []
    (parts,) = (value for value in stage.values() if isinstance(value, list))
    return [component for part in parts for component in _components(part, kind)]


def _convert_older_files(folder: Path) -> str:
    if not any((folder / name).is_file() for name in _OLDER_VOCABULARIES):
        raise FileNotFoundError("it has no vocabulary file")
    from transformers import AutoTokenizer

    return AutoTokenizer.from_pretrained(folder, local_files_only=True).backend_tokenizer.to_str()
