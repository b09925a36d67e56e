import shutil
from pathlib import Path

import numpy as np
import pytest
import scipy.stats

from msmrc_jax import InputError, load_config
from msmrc_jax.analysis.comparison import compare_groups
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.evaluation import evaluating
from msmrc_jax.evaluation.intervals import group_differences, jackknife
from msmrc_jax.evaluation.metrics import Measurements
from tests.analysis.runs import write_run

RELEASED_RUN = Path(__file__).parents[1] / "releases" / "version_1" / "multispan_run"


def scores(rouge_l, digest="questions"):
    """One run's scores, from each question's ROUGE-L from 0 to 100."""
    rouge_l = np.asarray(rouge_l, float)
    ones = np.ones((len(rouge_l), 4), np.int64)
    measurements = Measurements(rouge_l / 100, ones[:, 0] > 0, ones, ones, ones[:, 0])
    return evaluating.QuestionScores(digest, measurements, rouge_l, rouge_l)


def bounds(first, second, second_seeds_from=0):
    groups = (
        {
            seed: [jackknife(scores(row).measurements, f1=row)]
            for seed, row in enumerate(rows, start)
        }
        for rows, start in [(first, 0), (second, second_seeds_from)]
    )
    found = group_differences(*groups)
    assert found["f1"] == pytest.approx(found["rouge_l"])
    return found["rouge_l"].low, found["rouge_l"].high


def test_where_one_source_of_luck_is_absent_the_interval_is_students():
    first, second = np.random.default_rng(0).uniform(0, 100, (2, 6))
    paired = scipy.stats.ttest_rel(first, second).confidence_interval()
    assert bounds([first], [second]) == pytest.approx(paired)
    same_for_all_questions = [np.repeat(side[:, None], 3, axis=1) for side in (first, second)]
    assert bounds(*same_for_all_questions) == pytest.approx(paired)
    welch = scipy.stats.ttest_ind(first, second, equal_var=False).confidence_interval()
    assert bounds(*same_for_all_questions, second_seeds_from=10) == pytest.approx(welch)
    assert bounds([first], [first]) == (0, 0)


def test_the_interval_covers_the_true_difference_with_three_seeds():
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(300):
        difficulty = rng.normal(50, 15, 100)
        first, second = (
            difficulty
            + mean
            + rng.normal(0, 1, (3, 1))
            + rng.normal(0, 8, 100)
            + rng.normal(0, 5, (3, 100))
            for mean in (2, 0)
        )
        low, high = bounds(first, second)
        covered += low <= 2 <= high
    assert 0.93 <= covered / 300 <= 0.995


def evaluated_run(folder, rouge_l, overrides=None, data="test", digest="questions", **settings):
    stored = write_run(folder, load_config(None, overrides))
    stored |= {f"decode.{name}": value for name, value in settings.items()}
    evaluation = evaluating.Evaluation(data, data, "answers", True, 1, 9, stored, {})
    evaluating.save(folder, evaluation, scores([rouge_l - 1, rouge_l + 1], digest))


@pytest.fixture
def runs(tmp_path):
    for seed in (0, 1):
        evaluated_run(tmp_path / "plain" / str(seed), 50 + seed, {"seed": seed})
        evaluated_run(tmp_path / f"long-{seed}", 60 + 3 * seed, {"seed": seed, "train.epochs": 9})
    evaluated_run(tmp_path / "plain" / "0", 20, composer="ngram", n_max=3)
    evaluated_run(tmp_path / "plain" / "0", 10, composer="ngram", n_max=4)
    evaluated_run(tmp_path / "plain" / "0", 99, data="other")
    return tmp_path


def test_groups_are_chosen_by_setting_folder_or_pattern(runs):
    for groups in [("train.epochs=9", "train.epochs=3"), ("long-*", f"{runs}/plain/")]:
        (compared,) = compare_groups(runs, *groups)
        assert compared["first"] == {"runs": ["long-0", "long-1"], "seeds": [0, 1]}
        assert compared["metrics"]["rouge_l"]["difference"] == pytest.approx(11)
    (compared,) = compare_groups(runs, "decode.composer=ngram,decode.n_max=3", "plain/0")
    assert compared["metrics"]["rouge_l"]["difference"] == pytest.approx(-30)


def test_a_comparison_that_would_mislead_is_refused(runs):
    evaluated_run(runs / "elsewhere", 5, data="third")
    evaluated_run(runs / "misread", 5, digest="other columns")
    evaluated_run(runs / "damaged", 5)
    next(runs.glob("damaged/evaluations/*.npz")).write_bytes(b"PK\x03\x04")
    for group, message in [
        ("absent", "no run that matches"),
        ("train.epoch=3", "did you mean 'train.epochs'"),
        ("decode.composer=ngram", "naming decode.n_max in the group"),
        ("seed=1", "long-1 is in both groups"),
        ("elsewhere", "not evaluated on the same data"),
        ("misread", "different questions"),
        ("damaged", "is damaged"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_groups(runs, group, "long-*")


def test_a_released_evaluation_says_how_to_get_its_questions_scores(tmp_path):
    for name in "ab":
        shutil.copytree(RELEASED_RUN, tmp_path / name, ignore=shutil.ignore_patterns("checkpoints"))
    with pytest.raises(InputError, match=r"evaluate .*/a questions\.jsonl --save"):
        compare_groups(tmp_path, "a", "b")
    for name, rouge_l in [("a", 70), ("b", 60)]:
        (released,) = evaluating.saved(tmp_path / name)
        repeated = released._replace(settings=read_metadata(tmp_path / name).settings())
        evaluating.save(tmp_path / name, repeated, scores([rouge_l, 0]))
    (compared,) = compare_groups(tmp_path, "a", "b")
    assert compared["metrics"]["rouge_l"]["difference"] == pytest.approx(5)
