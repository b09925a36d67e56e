"""Compares two studies, or two groups of runs, question by question."""

import collections
import fnmatch
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from msmrc_jax.analysis.cards import Cards, card
from msmrc_jax.analysis.runs import Run, find_runs, parse_settings
from msmrc_jax.analysis.study import Study
from msmrc_jax.analysis.table import Table
from msmrc_jax.errors import InputError
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.evaluating import Evaluation
from msmrc_jax.evaluation.intervals import (
    Jackknife,
    group_differences,
    jackknife,
    system_differences,
)
from msmrc_jax.table import with_interval


class _Member(NamedTuple):
    run: Run
    evaluation: Evaluation


def compare(first: Study, second: Study) -> Table:
    """Returns each metric of both, and the first minus the second with its paired interval."""
    check_same_questions(first, second)
    differences = system_differences(first.measurements, second.measurements)
    return difference_table({name: found._asdict() for name, found in differences.items()})


def disagreements(first: Study, second: Study, count: int = 5) -> Cards:
    """Shows the questions whose two answers differ most in ROUGE-L, in either direction."""
    check_same_questions(first, second)
    gaps = np.abs(first.measurements.overall - second.measurements.overall)
    cards = []
    for index in np.argsort(-gaps, kind="stable")[:count].tolist():
        if gaps[index]:
            answers = {"First": first.answers[index], "Second": second.answers[index]}
            cards.append(card(first.examples[index], answers))
    return Cards.of(cards)


def check_same_questions(first: Study, second: Study) -> None:
    def questions(study: Study) -> list[object]:
        return [(example.question, example.answers) for example in study.examples]

    if questions(first) != questions(second):
        raise InputError("the two studies have different questions; give both the same data")


def difference_table(metrics: Mapping[str, Mapping[str, float]]) -> Table:
    """Shows a comparison. Each metric has the fields of a `Difference`."""
    rows = [
        {"metric": name, "first": found["first"], "second": found["second"]}
        | with_interval("difference", found["difference"], [found["low"], found["high"]])
        for name, found in metrics.items()
    ]
    return Table(rows)


def compare_groups(folder: Path, first: str, second: str) -> list[dict[str, Any]]:
    """The first group minus the second, once for each data set that both were evaluated on.

    A group is given as `KEY=VALUE[,KEY=VALUE...]`, or as a folder or a pattern under `folder`.
    """
    runs = find_runs(folder)
    of_first = _members(folder, runs, first)
    of_second = _members(folder, runs, second)
    if of_first.keys().isdisjoint(of_second):
        raise InputError(
            f"{first!r} and {second!r} were not evaluated on the same data; run `msmrc evaluate RUN"
            " DATA --save` on both, with the same --references and --no-abstain"
        )
    return [_comparison(of_first[data], of_second[data]) for data in of_first if data in of_second]


def _members(folder: Path, runs: list[Run], group: str) -> dict[object, list[_Member]]:
    """The group's runs, each with one evaluation, by the data and the way that it was scored."""
    conditions = {}
    if "*" not in group and re.match(r"[\w.]+=", group):
        pairs = re.split(r",(?=[\w.]+=)", group.rstrip("/"))
        conditions = parse_settings(dict(pair.split("=", 1) for pair in pairs))
    else:
        pattern = group.removeprefix(f"{folder}/").rstrip("/")
        runs = [run for run in runs if fnmatch.fnmatchcase(f"{run.name}/", f"{pattern}/*")]
    members: dict[object, list[_Member]] = collections.defaultdict(list)
    for run in runs:
        candidates = collections.defaultdict(list)
        for saved in evaluating.saved(run.folder):
            if conditions.items() <= (run.config | saved.settings).items():
                candidates[saved.fingerprint, saved.references, saved.abstain].append(saved)
        for data, evaluations in candidates.items():
            members[data].append(_Member(run, _only_evaluation(run, evaluations)))
    if not members:
        raise InputError(
            f"{folder} has no run that matches {group!r} and has a saved evaluation; check the"
            " group, or run `msmrc evaluate RUN DATA --save`"
        )
    return members


def _only_evaluation(run: Run, evaluations: list[Evaluation]) -> Evaluation:
    """Of several on the same data: that of the latest step, with the model's own settings."""

    def preference(saved: Evaluation) -> tuple[int, bool]:
        return saved.step or 0, not run.overrides(saved.settings)

    highest = max(map(preference, evaluations))
    best, *ties = (saved for saved in evaluations if preference(saved) == highest)
    if ties:
        keys = [key for key, value in best.settings.items() if ties[0].settings.get(key) != value]
        raise InputError(
            f"{run.folder} has {1 + len(ties)} evaluations on {best.data}; choose one by"
            f" naming {', '.join(keys) or 'a setting'} in the group, as KEY=VALUE"
        )
    return best


def _comparison(first: list[_Member], second: list[_Member]) -> dict[str, Any]:
    evaluation = first[0].evaluation
    if in_both := [member.run.name for member in first if member in second]:
        raise InputError(f"{in_both[0]} is in both groups; narrow one of them")
    digests = set()
    groups: list[dict[int, list[Jackknife]]] = [{}, {}]
    for members, group in zip((first, second), groups, strict=True):
        for run, saved in members:
            scores = evaluating.saved_scores(run.folder, saved)
            if len(scores.f1) < 2:
                raise InputError(f"{evaluation.data} has one question, and an interval needs more")
            digests.add(scores.digest)
            samples = jackknife(scores.measurements, exact_match=scores.exact_match, f1=scores.f1)
            group.setdefault(run.config["seed"], []).append(samples)
    if len(digests) > 1:
        raise InputError(
            f"the runs read different questions or answers from {evaluation.data}; evaluate them"
            " all with the same --format, --encoding and --column"
        )
    return {
        "data": evaluation.data,
        "references": evaluation.references,
        "abstain": evaluation.abstain,
        "questions": len(scores.f1),
        "first": {"runs": [member.run.name for member in first], "seeds": sorted(groups[0])},
        "second": {"runs": [member.run.name for member in second], "seeds": sorted(groups[1])},
        "metrics": {name: found._asdict() for name, found in group_differences(*groups).items()},
    }
