"""Reads a config's data files: as chunks, each of which becomes a shard, and as the dev set."""

import collections
import dataclasses
import itertools
import logging
from collections.abc import Callable, Iterator

from ml_collections import ConfigDict

from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset import holding_out, reading
from msmrc_jax.dataset.holding_out import MAX_HELD_OUT, Use
from msmrc_jax.dataset.named_splits import local_digest
from msmrc_jax.dataset.sentences import SentenceTargets
from msmrc_jax.dataset.store import Store
from msmrc_jax.dataset.supervision import Counts, question_hash
from msmrc_jax.errors import InputError
from msmrc_jax.example import NO_ANSWER, Example, with_references
from msmrc_jax.formats.names import parse_columns

logger = logging.getLogger(__name__)

# The values of `data.dev` that name no file: hold out some training questions, or have no dev set.
HELD_OUT_DEV = ""
NO_DEV = "none"

# Digests of the data's files, under "data.train", "data.dev" and the names of local splits.
Fingerprints = dict[str, list[str]]

QUESTIONS_READ = "questions read"
STYLED = "questions that name a style"
SKIPPED = "skipped: bad record"
REPEATS_DEV = "dropped: in the dev set too"

CHUNK_QUESTIONS = 4096
_CHUNK_CHARACTERS = 32_000_000
_FAULTS_SHOWN = 5


@dataclasses.dataclass
class Chunk:
    """Consecutive examples: those to train on, those held out, and what became of the rest."""

    number: int
    weight: float = 1.0  # That of their source.
    examples: list[Example] = dataclasses.field(default_factory=list)
    held_out: list[Example] = dataclasses.field(default_factory=list)
    counts: Counts = dataclasses.field(default_factory=collections.Counter)


def fingerprints(config: ConfigDict) -> Fingerprints:
    """Digests of the contents of `data.train` and `data.dev`, whatever their files are called."""
    if not config.data.train:
        raise InputError("there is no data to train on; add --config.data.train=FILE")
    dev = config.data.dev
    # A named split's fingerprint is its name, so the local file that it is built from counts too.
    paths = [DataSource.parse(text).path for text in (*config.data.train, dev)]
    local_splits = {path: [digest] for path in paths if (digest := local_digest(path))}
    return local_splits | {
        "data.train": list(map(_fingerprint, config.data.train)),
        "data.dev": [dev if dev in (HELD_OUT_DEV, NO_DEV) else _fingerprint(dev)],
    }


def dev_examples(config: ConfigDict, store: Store) -> list[Example]:
    """The labelled examples of `data.dev`, or else those that the store held out."""
    if config.data.dev in (HELD_OUT_DEV, NO_DEV):
        return store.held_out
    is_sample = [source.startswith("sample:") for source in config.data.train]
    if config.data.dev.startswith("sample:") and not any(is_sample):
        logger.warning(
            "data.dev is the shipped sample, so the model will be tuned on that and not on your"
            " data. --config=finetune holds out rows of your own."
        )
    return list(_labelled(config, [DataSource.parse(config.data.dev)], _FAULTS_SHOWN))


def chunks(config: ConfigDict) -> Iterator[Chunk]:
    """Splits `data.train`. The bounds follow from the data alone, so every host finds the same."""
    sources = list(map(DataSource.parse, config.data.train))
    # Files with no options are read as one. The sources of a mixture stay apart.
    is_mixture = any(source.options for source in sources)
    groups = [[source] for source in sources] if is_mixture else [sources]
    numbers = itertools.count()
    if config.data.split_version == 1 or config.data.dev == NO_DEV:
        held_out: set[int] = set()
        for group in groups:
            use_of = _use_by_own_hash(config, held_out, MAX_HELD_OUT // len(groups))
            yield from _chunks_of(config, group, numbers, use_of)
        return

    # A first pass over all the data, since the last row may share a passage with the first.
    examples = [_labelled(config, group) for group in groups]
    if config.data.dev == HELD_OUT_DEV:
        uses = iter(holding_out.hold_out(examples, config.data.hold_out_one_in))
    else:
        dev = _labelled(config, [DataSource.parse(config.data.dev)])
        uses = iter(holding_out.apart_from(itertools.chain(*examples), dev))
    for group in groups:
        yield from _chunks_of(config, group, numbers, lambda _: next(uses))


def _use_by_own_hash(config: ConfigDict, held_out: set[int], room: int) -> Callable[[Example], int]:
    """Holds out the first `room` questions whose hash is a multiple. Adds them to `held_out`."""
    numbers = itertools.count()

    def use_of(example: Example) -> int:
        digest = question_hash(example)
        is_dev = config.data.dev == HELD_OUT_DEV and digest % config.data.hold_out_one_in == 0
        if is_dev and next(numbers) < room:
            held_out.add(digest)
            return Use.DEV
        return Use.NEITHER if digest in held_out else Use.TRAIN

    return use_of


def _chunks_of(
    config: ConfigDict,
    group: list[DataSource],
    numbers: Iterator[int],
    use_of: Callable[[Example], int],
) -> Iterator[Chunk]:
    """The chunks of sources that are read as one. `use_of` sees each labelled example, in order."""
    with_targets = _targets(config)
    blank_count = 0
    chunk = Chunk(next(numbers), group[0].weight)
    characters = 0
    for example in (
        example for source in group for example in _read(config, source, _FAULTS_SHOWN)
    ):
        if example is None:
            chunk.counts[SKIPPED] += 1
            continue
        if chunk.counts[QUESTIONS_READ] == CHUNK_QUESTIONS or characters > _CHUNK_CHARACTERS:
            yield chunk
            chunk = Chunk(next(numbers), chunk.weight)
            characters = 0
        chunk.counts[QUESTIONS_READ] += 1
        characters += sum(map(len, example.passages))

        labelled = with_targets(example)
        if labelled is None:
            chunk.counts["dropped: no reference answer"] += 1
            blank_count += example.answers is None
        elif (use := use_of(labelled)) == Use.DEV:
            chunk.held_out.append(labelled)
            chunk.counts["held out for dev"] += 1
        elif use == Use.NEITHER:
            chunk.counts[REPEATS_DEV] += 1
        else:
            chunk.examples.append(labelled)
            chunk.counts[STYLED] += bool(labelled.style)
    if blank_count:
        logger.warning(
            "%s: %d questions have a blank answer, and are dropped. To teach that a question has no"
            ' answer, write "%s" as its answer, or give it an empty list of answers.',
            ", ".join(source.path for source in group),
            blank_count,
            NO_ANSWER,
        )
    yield chunk


def _fingerprint(text: str) -> str:
    source = DataSource.parse(text)
    content = reading.fingerprint(source.path)
    return f"{content} {source.options}" if source.options else content


def _labelled(
    config: ConfigDict, group: list[DataSource], faults_shown: int = 0
) -> Iterator[Example]:
    examples = (example for source in group for example in _read(config, source, faults_shown))
    return filter(None, map(_targets(config), filter(None, examples)))


def _targets(config: ConfigDict) -> Callable[[Example], Example | None]:
    """What gives each example the answers to train on, or None if it has none."""
    if config.data.references == "sentences":
        return SentenceTargets()
    return lambda example: with_references(example, config.data.references)


def _read(config: ConfigDict, source: DataSource, faults_shown: int) -> Iterator[Example | None]:
    """Yields a source's examples, with None for each bad record that was skipped."""
    records = reading.read_records(
        source.path,
        format=source.format or config.data.format or None,
        columns=parse_columns(source.columns or config.data.columns),
        encoding=source.encoding or config.data.encoding or None,
        unique_ids=True,
    )
    skipped = 0
    for record in records:
        if isinstance(record, Example):
            yield dataclasses.replace(record, style=source.style) if source.style else record
            continue
        if not config.data.skip_bad_records:
            raise InputError(
                f"{record.message}. `msmrc check` lists every fault, and"
                " --config.data.skip_bad_records=true skips them"
            )
        skipped += 1
        if skipped <= faults_shown:
            logger.warning("Skipping %s", record.message)
        yield None
