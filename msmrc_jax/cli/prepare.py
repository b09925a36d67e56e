"""`msmrc prepare`: labels and tokenises the training data ahead of a run."""

import argparse

from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.config.loading import load_config
from msmrc_jax.dataset import sources
from msmrc_jax.example import Example
from msmrc_jax.experiment import prepared_store
from msmrc_jax.finetuning import with_inherited
from msmrc_jax.table import Table
from msmrc_jax.tasks.registry import build_task, check_names
from msmrc_jax.tasks.spans.composers.syntactic import load_parser
from msmrc_jax.text.words import split_words

_PASSAGES_AT_ONCE = 200


def run(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    check_names(config)
    fingerprints = sources.fingerprints(config)
    if arguments.parse:
        # Fails now, and not after preparing, if it is missing.
        load_parser(config.decode.parser, config.data.language)
    start = open_weights(config.model.backbone, revision=config.model.revision)
    config = with_inherited(config, start)
    store = prepared_store(
        build_task(config, start.spec.architecture, start.tokenizer), fingerprints
    )
    counts = {name: count for name, count in store.counts.items() if count}
    if arguments.parse:
        counts |= _fill_parse_cache(config, sources.dev_examples(config, store))
    print(Table([{"what": name, "number": count} for name, count in counts.items()]))


def _fill_parse_cache(config: ConfigDict, examples: list[Example]) -> dict[str, int]:
    """Parses every sentence, since which ones will matter depends on a model's scores."""
    language = config.data.language
    parser = load_parser(config.decode.parser, language)
    texts = list(dict.fromkeys(text for example in examples for text in example.passages))
    counts = {"sentences parsed": 0, "sentences left to n-grams": 0}
    for start in tqdm(range(0, len(texts), _PASSAGES_AT_ONCE), "Parsing", disable=None):
        passages = [
            split_words(text, language) for text in texts[start : start + _PASSAGES_AT_ONCE]
        ]
        requests = [(words, sorted(set(words.sentences.tolist()))) for words in passages]
        for trees in parser.constituents(requests):
            for tree in trees.values():
                counts["sentences left to n-grams" if tree is None else "sentences parsed"] += 1
    return counts
