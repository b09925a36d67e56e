"""Which rows are held out, and that no dev question is trained on."""

import collections
import random

import pytest

from msmrc_jax import load_config
from msmrc_jax.dataset import sources
from tests.toy import write


def row(question, passage, others=()):
    passages = [*(f"fact{other} stands here" for other in others), f"fact{passage} is true"]
    return {"question": f"ask {question}", "passages": passages, "answers": [f"fact{passage} is"]}


@pytest.fixture
def split(tmp_path):
    """Returns the examples to train on, those held out, and the counts, of a mixture's sources."""

    def split_rows(*files, dev=None, **settings):
        paths = [write(tmp_path / f"{number}.jsonl", rows) for number, rows in enumerate(files)]
        settings = {f"data.{name}": value for name, value in settings.items()}
        settings["data.train"] = [f"{path}:weight=2" for path in paths]
        settings["data.dev"] = str(write(tmp_path / "dev.jsonl", dev)) if dev else ""
        chunks = list(sources.chunks(load_config(None, {"data.hold_out_one_in": 5} | settings)))
        return (
            [example for chunk in chunks for example in chunk.examples],
            [example for chunk in chunks for example in chunk.held_out],
            sum((chunk.counts for chunk in chunks), collections.Counter()),
        )

    return split_rows


def questions(examples):
    return {example.question.lower() for example in examples}


def supports(examples):
    return {example.passages[-1] for example in examples}


@pytest.mark.parametrize(
    "distractors", [lambda _: (), lambda _: ["x"], lambda n: ["x", f"y{n % 7}"]]
)
def test_questions_on_one_passage_stay_together_whatever_distracts(split, distractors):
    train, dev, _ = split([row(n, n % 20, distractors(n)) for n in range(100)])
    assert (len(train), len(dev)) == (80, 20) and not supports(train) & supports(dev)


@pytest.mark.parametrize("passages", [1, 2, 4])
def test_with_few_passages_questions_are_held_out_with_their_copies(split, passages):
    train, dev, _ = split([row(n % 100, n % passages) for n in range(200)])
    assert (len(train), len(dev)) == (160, 40) and not questions(train) & questions(dev)


def test_a_template_is_another_question_with_each_passage(split):
    rows = [row(n % 2, n // 2) for n in range(100)]
    train, dev, _ = split(rows)
    assert (len(train), len(dev)) == (80, 20) and not supports(train) & supports(dev)
    train, _, counts = split(rows, dev=[row(0, 0), row(0, "new")])
    assert len(train) == 99 and counts[sources.REPEATS_DEV] == 1


def test_the_dev_set_comes_from_the_whole_file_in_whatever_order(split, monkeypatch):
    monkeypatch.setattr("msmrc_jax.dataset.holding_out.MAX_HELD_OUT", 50)
    rows = [row(n, n // 2) for n in range(2000)]
    _, dev, _ = split(rows)
    assert len(dev) == 50 and {(example.id - 1) // 500 for example in dev} == {0, 1, 2, 3}
    random.Random(0).shuffle(rows)
    assert questions(split(rows)[1]) == questions(dev)


def test_overlapping_sources_leak_nothing(split, monkeypatch):
    monkeypatch.setattr("msmrc_jax.dataset.holding_out.MAX_HELD_OUT", 40)
    first = [row(n, n) for n in range(300)]
    second = [row(n, f"other{n}") for n in range(250, 350)]
    train, dev, counts = split(first, second)
    assert len(dev) == 40 and not questions(train) & questions(dev)
    assert counts[sources.REPEATS_DEV] == 400 - len(train) - 40 > 0


def test_a_dev_files_questions_are_dropped_from_training(split):
    dev = [row(3, 3), row(4, "other") | {"question": "ASK  4"}, row("new", 5)]
    train, held_out, counts = split([row(n, n) for n in range(10)], dev=dev)
    assert questions(train) == {f"ask {n}" for n in (0, 1, 2, 5, 6, 7, 8, 9)}
    assert not held_out and counts[sources.REPEATS_DEV] == 2


@pytest.mark.parametrize("rows", [[row(0, 0)], [row(0, 0)] * 30])
def test_the_only_question_is_trained_on(split, rows):
    train, dev, _ = split(rows, [{"question": "unlabelled", "passages": "text"}])
    assert (len(train), dev) == (len(rows), [])
