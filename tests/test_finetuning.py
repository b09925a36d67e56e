"""Going on from a working reader, and learning to give no answer."""

import dataclasses
import logging
import re

from msmrc_jax import Example, Reader, load_config, train
from msmrc_jax.artifacts.metadata import read_metadata
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.finetuning import with_inherited
from msmrc_jax.tasks.registry import build_task
from tests.inference.models import MULTISPAN
from tests.toy import records, write


def finetune_config(backbone, **overrides):
    return load_config("finetune", {"model.backbone": backbone, **overrides})


def test_few_rows_keep_the_starting_abstention_and_are_compared(toy, tmp_path, caplog):
    rows = write(tmp_path / "rows.jsonl", records(60, 2))
    config = finetune_config(toy.multispan, **{"data.train": rows, "train.steps": 2})
    with caplog.at_level(logging.INFO, "msmrc_jax"):
        run = train(config, tmp_path / "run")
        train(config, run)
    before, after = re.search(r"ROUGE-L went from ([\d.]+) to ([\d.]+)", caplog.text).groups()
    assert float(before) > 80 and float(after) > 80
    assert "too few to tune on" in caplog.text and "finished training already" in caplog.text
    starting = read_metadata(toy.multispan).calibration
    trained = read_metadata(run).calibration
    assert starting and dataclasses.replace(trained, step=starting.step) == starting
    assert Reader.load(run).model.calibration == trained


def test_training_that_makes_a_model_worse_says_so(toy, tmp_path, caplog):
    rows = write(tmp_path / "rows.jsonl", records(60, 2))
    ruinous = {"data.train": rows, "train.steps": 2, "train.learning_rate": 1.0}
    train(finetune_config(toy.multispan, **ruinous), tmp_path / "run")
    assert f"Training made the model worse than {toy.multispan}" in caplog.text


def test_the_task_and_lengths_are_inherited_unless_they_are_set(toy):
    def inherited(backbone, **overrides):
        config = finetune_config(backbone, **overrides)
        return with_inherited(config, open_weights(backbone))

    generator = inherited(toy.checkpoint("t5"), **{"model.max_question_length": 64})
    assert (generator.task, generator.model.max_question_length) == ("reag", 64)
    assert inherited(toy.multispan).model.max_length == 64
    public = inherited(toy.checkpoint("bert", "pointer"))
    assert public.task == "multispan" and not public.model.relevance_head


def test_a_generator_with_a_null_answer_goes_on_learning_it(toy):
    start = open_weights(toy.checkpoint("t5"))
    config = finetune_config(start.name)
    assert with_inherited(config, start).data.unanswerable_share == 0
    flan = with_inherited(config, start.with_settings({"null_answer": "yes"}))
    featurizer = build_task(flan, start.spec.architecture, start.tokenizer).featurizer
    assert flan.model.null_answer == "yes" and featurizer.sampling().unanswerable_share > 0


def test_a_mixture_teaches_styles_and_a_null_answer(toy, tmp_path):
    """The same questions have numbers as their long answers, and "Yes" as their short one."""
    spans_only = [row for row in records(800, 0) if row["answers"] != ["Yes"]]
    long = write(tmp_path / "long.jsonl", spans_only)
    only_yes = [row | {"answers": ["Yes"]} for row in spans_only]
    short = write(tmp_path / "short.jsonl", only_yes)
    config = toy.config(
        data__train=[f"{long}:style=long", f"{short}:style=short:weight=0.5"],
        data__negatives=1,
        model__null_answer="yes",
        model__relevance_head=False,
        train__steps=200,
        train__tune=False,
        train__evaluate_every=0,
    )
    run = train(config, tmp_path / "run")
    passage = "the 3 well and 8 in water"
    assert Reader.load(run, style="long").answer("how deep", passage).text == "3 8"
    reader = Reader.load(run, style="short")
    assert reader.answer("how deep", passage).text == "Yes"
    assert reader.answer_batch([Example("how deep", passage, style="long")])[0].text == "3 8"
    assert reader.answer("how deep", "the well and the city in water").text is None
    quoting = Reader.load(run, style="short", yes_no=False).answer("how deep", passage)
    assert quoting.text == passage and quoting.warnings

    ranked = Reader.load(run, ranker=MULTISPAN)
    examples = [Example("how deep", [passage, "a 9 river"], style=s) for s in ("short", "long")]
    for_short, for_long = (ranked.answer_batch([example])[0].relevance for example in examples)
    assert for_short == for_long
