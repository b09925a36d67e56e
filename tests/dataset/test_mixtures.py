"""Sources with weights, layouts and styles of their own."""

import collections
import logging
from pathlib import Path

import numpy as np
import pytest

from msmrc_jax import Example, InputError, load_config, train
from msmrc_jax.config.loading import flatten, resolve
from msmrc_jax.config.source import DataSource
from msmrc_jax.dataset import sources
from msmrc_jax.dataset.batches import BatchPlan
from msmrc_jax.experiment import prepared_store
from tests.toy import records, write


def test_a_dict_and_its_spelling_are_the_same_source():
    columns = {"question": "Query", "passages": ["Intro", "Body"]}
    config = load_config()
    config.data.train = ["a.jsonl", {"path": Path("b.csv"), "columns": columns, "weight": 2}]
    spelt = '["a.jsonl", "b.csv:column=question=Query:column=passages=Intro,Body:weight=2"]'
    as_text = load_config(None, {"data.train": spelt}).data.train
    assert resolve(flatten(config)).data.train == as_text
    assert DataSource.parse(as_text[1]) == DataSource(
        "b.csv", weight=2, columns=("question=Query", "passages=Intro,Body")
    )
    assert DataSource.parse("squad/v2.0:train:style=short").path == "squad/v2.0:train"


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("a.csv:weight=0", "a.csv:weight=0: the weight must be"),
        ("a.csv:weight=nan", "the weight must be"),
        ("a.csv:style=brief", "short or long"),
        ({"path": "a.csv", "wieght": 2}, "'wieght'; use path, weight"),
        ({"weight": 2}, 'no "path"'),
    ],
)
def test_a_mistake_in_a_source_is_named(source, message):
    with pytest.raises(InputError, match=f"data.train: .*{message}"):
        load_config(None, {"data.train": source})


def store_of(task):
    return prepared_store(task, sources.fingerprints(task.config))


def test_each_source_is_read_its_own_way_and_seen_as_often_as_its_weight(toy, tmp_path):
    table = tmp_path / "table.txt"
    rows = "".join(f"how deep {index};the well 7 in;7\n" for index in range(10))
    table.write_text("Q;P;A\n" + rows)
    columns = {"question": "Q", "passages": "P", "answers": "A"}
    mixture = [
        {"path": write(tmp_path / "many.jsonl", records(40, 0)), "weight": 0.25},
        {"path": table, "format": "csv", "columns": columns, "weight": 3},
    ]
    store = store_of(toy.task(data__train=mixture, data__dev="none", data__unanswerable_share=0))
    assert store.size == 50
    plan = BatchPlan(store, batch_size=8, seed=0)
    assert plan.steps_per_epoch == 5
    steps = [plan.questions(step) for step in range(20)]
    seen = collections.Counter(np.concatenate(steps).tolist())
    assert [seen[question] for question in range(50)] == [1] * 40 + [12] * 10
    np.testing.assert_equal(BatchPlan(store, batch_size=8, seed=0).questions(17), steps[17])


def test_a_changed_weight_is_other_data(toy):
    found = [
        sources.fingerprints(toy.config(data__train=f"{toy.train}{options}"))
        for options in ("", ":weight=1", ":weight=2")
    ]
    assert found[0] == found[1] != found[2]


def test_held_out_questions_keep_their_sources_style(toy):
    store = store_of(toy.task(data__train=f"{toy.test}:style=long", data__hold_out_one_in=2))
    assert {example.style for example in store.held_out} == {"long"}


def test_dev_questions_have_a_style_only_if_training_does(toy, tmp_path):
    dev = f"{write(tmp_path / 'dev.jsonl', records(10, 2))}:style=long"
    styled = toy.task(data__train=f"{toy.test}:style=short", data__dev=dev)
    examples = sources.dev_examples(styled.config, store_of(styled))
    assert {example.style for example in examples} == {"long"}
    with pytest.raises(InputError, match="not trained on answers of a named style"):
        train(toy.config(data__train=toy.test, data__dev=dev), tmp_path / "run")


def test_only_the_long_style_changes_the_models_input(toy):
    def tokens(style, **settings):
        example = Example("how deep", "the well", style=style)
        return toy.task(**settings).featurizer.features(example, [0]).rows[0]["tokens"].tolist()

    assert tokens(None) == tokens("short") == tokens("short", decode__style="long")
    assert tokens("long") == tokens(None, decode__style="long") != tokens(None)


def test_blank_answers_get_a_hint(toy, tmp_path, caplog):
    table = tmp_path / "table.csv"
    table.write_text("question,passage,answer\nhow deep,the well 7,7\nhow old,the well,\n")
    with caplog.at_level(logging.WARNING):
        list(sources.chunks(toy.config(data__train=table)))
    assert "1 questions have a blank answer" in caplog.text and "No Answer Present." in caplog.text
