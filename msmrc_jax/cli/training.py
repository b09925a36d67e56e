"""The commands that take a config: `train`, `sweep`, `plan` and `prepare`.

Each imports JAX only once it has read its config, so that a misspelt key is refused at once.
"""

import argparse
import gc
import json
import logging

from tqdm import tqdm

from msmrc_jax import storage
from msmrc_jax.cli.output import MEMORY_ADVICE
from msmrc_jax.config.loading import load_config
from msmrc_jax.config.sweeps import SweepRun, load_sweep
from msmrc_jax.devices import chips
from msmrc_jax.errors import InputError
from msmrc_jax.example import Example
from msmrc_jax.table import Table
from msmrc_jax.text.parsing import Parser
from msmrc_jax.text.words import split_words

logger = logging.getLogger(__name__)

_PASSAGES_AT_ONCE = 200


def train(arguments: argparse.Namespace) -> None:
    config = arguments.config and load_config(arguments.config, arguments.overrides)
    from msmrc_jax import experiment
    from msmrc_jax.training.run_folder import stored_config

    folder = storage.as_path(arguments.workdir)
    experiment.train(config or stored_config(folder, arguments.overrides), folder)


def sweep(arguments: argparse.Namespace) -> None:
    all_runs = load_sweep(arguments.config, arguments.overrides)
    runs = [run for run in all_runs if arguments.only in (None, str(run.number), run.name)]
    if not runs:
        raise InputError(
            f"the sweep has no run {arguments.only!r}; give an index from 0 to {len(all_runs) - 1},"
            " or a name that --list prints"
        )
    if not arguments.list:
        _train_each(runs, arguments.workdir)
        return
    listing = [
        {
            "index": sweep_run.number,
            "name": sweep_run.name,
            "workdir": sweep_run.folder(arguments.workdir),
            "overrides": sweep_run.overrides,
        }
        for sweep_run in runs
    ]
    print(json.dumps(listing))


def _train_each(runs: list[SweepRun], workdir: str) -> None:
    """A run that fails on its own settings, such as a rate that diverges, stops no other."""
    import jax

    from msmrc_jax import experiment
    from msmrc_jax.tasks.registry import check_names
    from msmrc_jax.training import preemption

    for sweep_run in runs:
        check_names(sweep_run.config)
    failures = []
    for position, sweep_run in enumerate(runs, 1):
        logger.info("Run %d of %d: %s", position, len(runs), sweep_run.name)
        try:
            experiment.train(sweep_run.config, sweep_run.folder(workdir))
        except InputError as error:
            # Several processes can go on together only if all of them met the error.
            if len(runs) == 1 or jax.process_count() > 1:
                raise
            logger.warning("%s failed: %s", sweep_run.name, error)
            failures.append(f"{sweep_run.name}: {error}")
        if position < len(runs) and preemption.came_too_late():
            raise SystemExit(preemption.EXIT_STATUS)
        gc.collect()  # Frees this run's arrays on the device before the next needs the room.
    if failures:
        raise InputError(f"{len(failures)} of {len(runs)} runs failed. The first was {failures[0]}")


def plan(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    devices = chips.planned_devices(arguments.topology) if arguments.topology else None
    from msmrc_jax.artifacts import stored
    from msmrc_jax.devices import sharding
    from msmrc_jax.tasks.registry import build_task
    from msmrc_jax.text.tokenizer import Tokenizer
    from msmrc_jax.training.plan import plan as plan_step

    mesh = sharding.make_mesh(config.mesh, devices)
    whole, heads = stored.describe_model(config.model.backbone, config.model.revision)
    architecture = stored.kept_architecture(whole, config.model.layers)
    heads = heads if architecture == whole else []
    task = build_task(config, architecture, Tokenizer.placeholder(), devices and devices[0])
    result = plan_step(task, mesh, heads, arguments.rows_per_question)
    if arguments.json:
        print(json.dumps(result))
        return
    left_out = result.pop("left_out", None)
    result["mesh"] = " ".join(f"{axis}={size}" for axis, size in result["mesh"].items())
    result["parameters"] = f"{result['parameters']:,}"
    result["model_flops_per_step"] = f"{result['model_flops_per_step']:.3g}"
    print(Table([{"plan": name, "figure": value} for name, value in result.items()]))
    if left_out:
        print(f"Left out: {left_out}")
    if not result["fits"]:
        print(f"It does not fit. Try {MEMORY_ADVICE}.")


def prepare(arguments: argparse.Namespace) -> None:
    config = load_config(arguments.config, arguments.overrides)
    from msmrc_jax.artifacts.stored import open_weights
    from msmrc_jax.dataset import sources
    from msmrc_jax.experiment import prepared_store
    from msmrc_jax.finetuning import with_inherited
    from msmrc_jax.tasks.registry import build_task, check_names
    from msmrc_jax.tasks.spans.composers.syntactic import load_parser

    check_names(config)
    fingerprints = sources.fingerprints(config)
    # A missing parser is refused now, and not after preparing.
    parser = arguments.parse and load_parser(config.decode.parser, config.data.language)
    start = open_weights(config.model.backbone, revision=config.model.revision)
    config = with_inherited(config, start)
    task = build_task(config, start.spec.architecture, start.tokenizer)
    store = prepared_store(task, fingerprints)
    counts = {name: count for name, count in store.counts.items() if count}
    if parser:
        examples = sources.dev_examples(config, store)
        counts |= _fill_parse_cache(parser, examples, config.data.language)
    print(Table([{"what": name, "number": count} for name, count in counts.items()]))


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
