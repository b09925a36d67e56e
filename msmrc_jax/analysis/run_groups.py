"""Finds the runs in a folder, and compares two groups of them on their saved evaluations."""

import collections
import fnmatch
import re
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from msmrc_jax import storage
from msmrc_jax.artifacts.metadata import METADATA_FILE, ModelMetadata
from msmrc_jax.config import KEYS, Trait, flatten, resolve, values_with
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating, group_differences
from msmrc_jax.evaluation.evaluating import Evaluation

_MAX_DEPTH = 3


class Run(NamedTuple):
    """A run or an export. `name` is its path under the folder that was searched."""

    name: str
    folder: Path
    metadata: ModelMetadata

    def settings_asked_for(self, evaluation: Evaluation) -> dict[str, Any]:
        """The settings in which an evaluation departs from the model's own, tuned ones."""
        own = values_with(self.metadata.settings({}), Trait.STORED)
        return {key: value for key, value in evaluation.settings.items() if value != own.get(key)}


class _Benchmark(NamedTuple):
    """What two evaluations must share to be compared."""

    fingerprint: str
    references: str
    abstain: bool


class _Member(NamedTuple):
    run: Run
    evaluation: Evaluation


def find_runs(folder: Path) -> list[Run]:
    """The runs and exports in `folder`, and up to three levels below it."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder; name the one that holds your runs")
    runs = []
    for path in _model_folders(folder, _MAX_DEPTH):
        name = path.relative_to(folder).as_posix() if path != folder else path.name
        runs.append(Run(name, path, ModelMetadata.load(path)))
    return runs


def compare_groups(folder: Path, first: str, second: str) -> list[dict[str, Any]]:
    """The first group minus the second, once for each data set that both were evaluated on.

    A group is given as `KEY=VALUE[,KEY=VALUE...]`, or as a folder or a pattern under `folder`.
    """
    runs = find_runs(folder)
    first_members = _members(folder, runs, first)
    second_members = _members(folder, runs, second)
    comparisons = [
        _comparison(first_members[benchmark], second_members[benchmark])
        for benchmark in first_members
        if benchmark in second_members
    ]
    if not comparisons:
        raise InputError(
            f"{first!r} and {second!r} were not evaluated on the same data; run `msmrc evaluate RUN"
            " DATA --save` on both, with the same --references and --no-abstain"
        )
    return comparisons


def _model_folders(folder: Path, depth: int) -> Iterator[Path]:
    if (folder / METADATA_FILE).is_file():
        yield folder
    elif depth:
        for child in storage.children(folder):
            if child.is_dir() and not child.name.startswith("."):
                yield from _model_folders(child, depth - 1)


def _members(folder: Path, runs: list[Run], group: str) -> dict[_Benchmark, list[_Member]]:
    """The group's runs on each benchmark, with one evaluation for each."""
    conditions = _conditions(group)
    if not conditions:
        pattern = group.removeprefix(f"{folder}/").rstrip("/")
        runs = [run for run in runs if _is_at_or_under(run.name, pattern)]
    members = collections.defaultdict(list)
    for run in runs:
        candidates = collections.defaultdict(list)
        for evaluation in evaluating.saved(run.folder):
            values = flatten(run.metadata.config) | evaluation.settings
            if all(values[key] == value for key, value in conditions.items()):
                benchmark = _Benchmark(
                    evaluation.fingerprint, evaluation.references, evaluation.abstain
                )
                candidates[benchmark].append(evaluation)
        for benchmark, evaluations in candidates.items():
            members[benchmark].append(_Member(run, _only_evaluation(run, evaluations)))
    if not members:
        raise InputError(
            f"{folder} has no run that matches {group!r} and has a saved evaluation; check the"
            " group, or run `msmrc evaluate RUN DATA --save`"
        )
    return members


def _conditions(group: str) -> dict[str, Any]:
    """The values that `KEY=VALUE,...` asks for. Empty if the group is a folder or a pattern."""
    if "*" in group or not re.match(r"[\w.]+=", group):
        return {}
    spelt = dict(pair.split("=", 1) for pair in re.split(r",(?=[\w.]+=)", group.rstrip("/")))
    resolve({key: "" for key in spelt if key not in KEYS})  # Refuses a misspelt key.
    return {key: KEYS[key].check(value) for key, value in spelt.items()}


def _is_at_or_under(name: str, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(name, whole) for whole in (pattern, f"{pattern}/*"))


def _only_evaluation(run: Run, evaluations: list[Evaluation]) -> Evaluation:
    """Of several on the same data: that of the latest step, with the model's own settings."""
    step = max(evaluation.step or 0 for evaluation in evaluations)
    latest = [evaluation for evaluation in evaluations if (evaluation.step or 0) == step]
    preferred = [one for one in latest if not run.settings_asked_for(one)] or latest
    # An evaluation that was repeated to get each question's scores replaces the older one.
    preferred = [one for one in preferred if evaluating.has_scores(run.folder, one)] or preferred
    if len(preferred) > 1:
        settings = [evaluation.settings for evaluation in preferred]
        keys = [key for key in settings[0] if len({other.get(key) for other in settings}) > 1]
        raise InputError(
            f"{run.folder} has {len(preferred)} evaluations on {preferred[0].data}; choose one by"
            f" naming {', '.join(keys) or 'a setting'} in the group, as KEY=VALUE"
        )
    return preferred[0]


def _comparison(first: list[_Member], second: list[_Member]) -> dict[str, Any]:
    example = first[0].evaluation
    for member in first:
        if (member.run.name, member.evaluation) in [(run.name, other) for run, other in second]:
            raise InputError(f"{member.run.name} is in both groups; narrow one of them")
    first_scores = _scores_by_seed(first)
    second_scores = _scores_by_seed(second)
    every_run = [run for runs in (*first_scores.values(), *second_scores.values()) for run in runs]
    if len({scores.digest for scores in every_run}) > 1:
        raise InputError(
            f"the runs read different questions or answers from {example.data}; evaluate them all"
            " with the same --format, --encoding and --column"
        )
    question_count = len(every_run[0].measurements)
    if question_count < 2:
        raise InputError(f"{example.data} has one question, and an interval needs more")
    differences = group_differences.differences(first_scores, second_scores)
    return {
        "data": example.data,
        "references": example.references,
        "abstain": example.abstain,
        "questions": question_count,
        "first": {"runs": [member.run.name for member in first], "seeds": sorted(first_scores)},
        "second": {"runs": [member.run.name for member in second], "seeds": sorted(second_scores)},
        "metrics": {name: difference._asdict() for name, difference in differences.items()},
    }


def _scores_by_seed(members: list[_Member]) -> group_differences.Group:
    scores = collections.defaultdict(list)
    for run, evaluation in members:
        scores[run.metadata.config.seed].append(evaluating.saved_scores(run.folder, evaluation))
    return scores
