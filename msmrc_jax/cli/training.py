"""The commands that take a config: `train`, `plan` and `prepare`.

Each imports JAX only once it has read its config, so that a misspelt key is refused at once.
"""

import argparse
import json

from ml_collections import ConfigDict
from tqdm import tqdm

from msmrc_jax import storage
from msmrc_jax.cli.output import MEMORY_ADVICE
from msmrc_jax.config.loading import load_config
from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.named_splits import is_at_hand
from msmrc_jax.dataset.store import Store
from msmrc_jax.devices import chips
from msmrc_jax.example import Example
from msmrc_jax.table import Table
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.words import split_words

_PASSAGES_AT_ONCE = 200


def train(arguments: argparse.Namespace) -> None:
    config = arguments.config and load_config(arguments.config, arguments.overrides)
    from msmrc_jax import experiment
    from msmrc_jax.training.run_folder import stored_config

    folder = storage.as_path(arguments.workdir)
    experiment.train(config or stored_config(folder, arguments.overrides), folder)


def plan(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    devices = chips.planned_devices(arguments.topology) if arguments.topology else None
    from msmrc_jax.artifacts import stored
    from msmrc_jax.devices import sharding
    from msmrc_jax.tasks.registry import build_task
    from msmrc_jax.text.tokenizer import Tokenizer
    from msmrc_jax.training.duration import duration
    from msmrc_jax.training.plan import plan as plan_step

    store = None
    paths = [DataSource.parse(text).path for text in config.data.train]
    if paths and all(map(is_at_hand, paths)):
        config, store = _prepared(config)
    mesh = sharding.make_mesh(config.mesh, devices)
    whole, heads = stored.describe_model(config.model.backbone, config.model.revision)
    architecture = stored.kept_architecture(whole, config.model.layers)
    heads = heads if architecture == whole else []
    task = build_task(config, architecture, Tokenizer.placeholder(), devices and devices[0])
    result = plan_step(task, mesh, heads, arguments.rows_per_question)
    result |= duration(task, mesh, store)
    if arguments.json:
        print(json.dumps(result))
        return
    left_out = result.pop("left_out", None)
    assumes = result.pop("assumes", None)
    if "hours" in result:
        result["hours"] = f"{result['hours']:,.2f}"
    result["mesh"] = " ".join(f"{axis}={size}" for axis, size in result["mesh"].items())
    result["parameters"] = f"{result['parameters']:,}"
    result["model_flops_per_step"] = f"{result['model_flops_per_step']:.3g}"
    print(Table([{"plan": name, "figure": value} for name, value in result.items()]))
    print(f"The hours assume {assumes}." if assumes else "For steps and hours, give data.train.")
    if left_out:
        print(f"Left out: {left_out}")
    if not result["fits"]:
        print(f"It does not fit. Try {MEMORY_ADVICE}.")


def prepare(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from msmrc_jax.tasks.spans.composers.syntactic import load_parser

    # A missing parser is refused now, and not after preparing.
    parser = arguments.parse and load_parser(config.decode.parser, config.data.language)
    config, store = _prepared(config)
    counts = {name: count for name, count in store.counts.items() if count}
    if parser:
        examples = sources.dev_examples(config, store)
        counts |= _fill_parse_cache(parser, examples, config.data.language)
    print(Table([{"what": name, "number": count} for name, count in counts.items()]))


def _prepared(config: ConfigDict) -> tuple[ConfigDict, Store]:
    """The config with what it inherits, and its prepared rows."""
    from msmrc_jax.artifacts.stored import open_weights
    from msmrc_jax.experiment import prepared_store
    from msmrc_jax.finetuning import with_inherited
    from msmrc_jax.tasks.registry import build_task, check_names

    check_names(config)
    fingerprints = sources.fingerprints(config)
    start = open_weights(config.model.backbone, revision=config.model.revision)
    config = with_inherited(config, start)
    task = build_task(config, start.spec.architecture, start.tokenizer)
    return config, prepared_store(task, fingerprints)


def _fill_parse_cache(parser: Parser, examples: list[Example], language: str) -> dict[str, int]:
    """Parses every sentence, since which ones will matter depends on a model's scores."""
    texts = list(dict.fromkeys(text for example in examples for text in example.passages))
    counts = {"sentences parsed": 0, "sentences left to n-grams": 0}
    for start in tqdm(range(0, len(texts), _PASSAGES_AT_ONCE), "Parsing", disable=None):
        batch = texts[start : start + _PASSAGES_AT_ONCE]
        passages = [split_words(text, language) for text in batch]
        requests = [(words, sorted(set(words.sentences.tolist()))) for words in passages]
        for trees in parser.constituents(requests):
            for tree in trees.values():
                counts["sentences left to n-grams" if tree is None else "sentences parsed"] += 1
    return counts
