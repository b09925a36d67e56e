import collections
import json

import jax
import numpy as np
import pytest

from msmrc_jax import Example, Reader, read_examples, train
from msmrc_jax.artifacts.stored import open_weights
from msmrc_jax.dataset import packing
from tests.tiny import make_checkpoint
from tests.toy import example_of, write

LONG = {"model__max_length": 512, "model__max_question_length": 64, "model__max_answer_length": 80}


def labelled(task, example):
    features = task.featurizer.features(example, range(len(example.passages)))
    counts = collections.Counter()
    return features, task.featurizer.label(features, counts), counts


def stubbed_answer(task, example, text):
    """The answer of a model that says `text`, and whose rationale is its training label."""
    features, rows, _ = labelled(task, example)
    ids = task.tokenizer.encode(text, mid_text=True).ids
    said = {"tokens": ids, "lengths": len(ids), "finished": True, "scores": -0.1}
    said = {name: np.array([value]) for name, value in said.items()}
    outputs = [{"rationale": 2.0 * row["rationale"][:, None] - 1, **said} for row in rows]
    return task.composer.answers([task.composer.scores(features, outputs)], task.decoding)[0]


@pytest.mark.parametrize("family", ["t5", "bart"])
@pytest.mark.parametrize(
    "name", ["t5-symbols", "t5-code-and-names", "literal-specials", "repeated-trigram"]
)
def test_the_tokenizer_changes_no_fact(toy, cases, name, family):
    task, example = toy.task("reag", family, **LONG), example_of(cases[name])
    answer = stubbed_answer(task, example, example.answers[0])
    assert (answer.text, answer.warnings) == (example.answers[0], ())
    _, (row,), counts = labelled(task, example)
    lossy = family == "t5" and name != "repeated-trigram"
    assert counts["answers that the tokenizer changes"] == lossy
    end = task.architecture.eos_id
    assert end not in row["tokens"][row["in_passage"]] and end not in row["target_tokens"][:-1]
    assert task.architecture.pad_id not in row["tokens"]


def test_a_number_from_the_models_prior_is_flagged(toy, cases):
    task, example = toy.task("reag", "t5", **LONG), example_of(cases["prior-vs-passage"])
    answer = stubbed_answer(task, example, "seven days")
    assert answer.warnings == ("lexical check: in neither the question nor the passages: 'seven'",)
    assert [(span.start, span.text) for span in answer.spans] == [(37, "nine days")]
    quiet = toy.task("reag", "t5", decode__lexical_check=False, **LONG)
    assert stubbed_answer(quiet, example, "seven days").warnings == ()


@pytest.mark.parametrize("fusion", [False, True])
@pytest.mark.parametrize(
    ("name", "span"),
    [
        ("rationale-tie", (0, 21, "3 euros")),
        ("rationale-boundary", (0, 16, "fresh")),
        ("blank-shifts-index", (2, 29, "Pier 4")),
    ],
)
def test_rationale_labels(toy, cases, name, span, fusion):
    task = toy.task("reag", "t5", model__fusion=fusion, **LONG)
    spans = stubbed_answer(task, example_of(cases[name]), "x").spans
    assert [(s.passage, s.start, s.text) for s in spans] == [span]


def test_cut_evidence_is_named_and_masked_but_fusion_reads_it(toy, cases):
    example = example_of(cases["rationale-truncated"])
    features, (row,), counts = labelled(
        toy.task("reag", "t5", model__overflow="cut", **LONG), example
    )
    assert len(row["tokens"]) <= 512 and not row["rationale_weights"].any()
    assert counts["answers whose rationale was cut off"] == 1
    assert features.warnings[0].startswith("passage 1 was cut off at character")
    assert features.warnings[1].endswith("2, 3, 4, 5, 6, 7, 8, 9")
    fused = toy.task("reag", "t5", model__fusion=True, **LONG)
    answer = stubbed_answer(fused, example, "Pier 4")
    assert answer.spans[0].passage == 9 and not labelled(fused, example)[0].warnings


def test_no_keeps_its_target_and_gets_no_rationale(toy, cases):
    task = toy.task("reag", "t5", **LONG)
    _, (row,), counts = labelled(task, example_of(cases["label-yes-no"]))
    assert task.tokenizer.decode(row["target_tokens"]) == "No"
    assert not row["rationale_weights"].any()
    assert counts["answers that teach no rationale, such as yes or none"] == 1


def test_a_checkpoints_generation_settings_are_not_inherited(cases, tmp_path):
    leaks = {"min_length": 56, "no_repeat_ngram_size": 3, "length_penalty": 2.0, "num_beams": 4}
    plain, leaky = make_checkpoint(tmp_path / "a", "bart"), tmp_path / "b"
    make_checkpoint(leaky, "bart", **leaks)
    (leaky / "generation_config.json").write_text(json.dumps(leaks))
    plain_model, leaky_model = map(open_weights, (plain, leaky))
    assert (plain_model.spec, plain_model.decoding) == (leaky_model.spec, leaky_model.decoding)
    case = cases["short-answer-bart"]
    answer = Reader.load(leaky, beams=1).answer(case["question"], case["passages"], abstain=False)
    # A random model never stops by itself, and says the same thing over and over.
    assert "the answer hit the length limit of 50 tokens" in answer.warnings


@pytest.mark.parametrize("family", ["t5", "bart"])
def test_the_packed_loss_is_the_mean_of_transformers_losses(toy, family):
    import torch
    import transformers

    task = toy.task("reag", family, model__dropout=0, model__attention_dropout=0)
    theirs = transformers.AutoModelForSeq2SeqLM.from_pretrained(toy.checkpoint(family)).eval()
    examples = [Example("how", ["the 4 of"], ["4"]), Example("who", ["people"], ["the people of"])]
    rows, expected = [labelled(task, example)[1][0] for example in examples], 0
    prefix = task.architecture.decoder_prefix
    for example, row in zip(examples, rows, strict=True):
        ids = task.tokenizer.encode(example.answers[0], mid_text=True).ids.tolist()
        expected += theirs(
            torch.tensor(row["tokens"][None]).long(),
            decoder_input_ids=torch.tensor([[*prefix, *ids]]),
            labels=torch.tensor([[-100] * (len(prefix) - 1) + ids + [task.architecture.eos_id]]),
        ).loss.item()
    units = [packing.Unit((len(row["tokens"]),), len(row["target_tokens"])) for row in rows]
    places = packing.pack(units, 64, 16)
    assert packing.extent(places) == (1, 1)
    batch = packing.collate(places, lambda at: rows[at.unit], packing.Shape(2, 1, 64, 16), rows[0])
    params = open_weights(toy.checkpoint(family)).params
    term = jax.jit(task.model.loss)(params, batch, jax.random.key(0))["generation"]
    assert tuple(term) == pytest.approx((expected, 2), rel=1e-4)


@pytest.mark.parametrize(("length", "extent"), [(96, (1, 1)), (48, (2, 2))])
def test_fused_questions_lose_together_what_they_lose_alone(toy, length, extent):
    settings = {"model__dropout": 0, "model__attention_dropout": 0, "model__fusion": True}
    task = toy.task("reag", "t5", loss__rationale_boundary_weight=1.0, **settings)
    examples = [
        Example("how", ["the 4 of", "a well in the city", "people at 7"], ["4"]),
        Example("who", ["the city", "people"], ["the people"]),
        Example("how", ["7"], ["7"]),
    ]
    questions = [labelled(task, example)[1] for example in examples]
    params = jax.jit(task.model.init)(jax.random.key(0))

    def losses(questions):
        units = [
            packing.Unit(tuple(len(row["tokens"]) for row in rows), len(rows[0]["target_tokens"]))
            for rows in questions
        ]
        places = packing.pack(units, length, 16)
        assert len(questions) == 1 or packing.extent(places) == extent
        shape = packing.Shape(*extent, length, 16)
        row_at = lambda place: questions[place.unit][place.index_in_unit]  # noqa: E731
        batch = packing.collate(places, row_at, shape, questions[0][0])
        return np.array(jax.tree.leaves(loss(params, batch, jax.random.key(0))))

    loss = jax.jit(task.model.loss)
    alone = sum(losses([rows]) for rows in questions)
    np.testing.assert_allclose(losses(questions), alone, rtol=1e-4)


def test_a_trained_generator_logs_beta_and_cites_its_rationale(toy):
    lines = [json.loads(line) for line in (toy.reag / "metrics.jsonl").read_text().splitlines()]
    logged = [line for line in lines if line["split"] == "train"]
    # Each line is the mean over the steps since the last.
    assert logged[0]["beta"] == pytest.approx(1 - 0.9 * 9.5 / 119)
    assert logged[-1]["beta"] == pytest.approx(1 - 0.9 * 109.5 / 119)
    for name in ("generation_loss", "rationale_loss"):
        assert logged[-1][name] < 0.7 * logged[0][name]

    reader, examples = Reader.load(toy.reag), list(read_examples(toy.test))[:7]
    answers = reader.answer_batch(examples, abstain=False)
    cited = [e.selected[a.spans[0].passage] for e, a in zip(examples, answers, strict=True)]
    assert np.mean(cited) > 0.8
    alone = reader.answer(examples[0].question, examples[0].passages, abstain=False)
    assert (alone.text, alone.spans[0].start) == (answers[0].text, answers[0].spans[0].start)


@pytest.mark.parametrize(
    ("task", "family", "overrides"),
    [
        ("reag", "bart", {"model__fusion": True, "model__pretrained": False}),
        ("seq2seq", "bert", {"loss__beta_start": 0, "loss__beta_end": 0}),
    ],
)
def test_other_generators_train_and_answer(toy, tmp_path, task, family, overrides):
    # Every batch has the same shape, so the step is compiled once.
    record = {"question": "how deep", "passages": ["the well", "at 4 in the 7"], "answer": "4 7"}
    settings = {
        "data__train": write(tmp_path / "train.jsonl", [record] * 2),
        "data__dev": "none",
        "train__batch_size": 2,
        "train__steps": 100,
        "train__log_every": 10,
        "train__checkpoint_every": 100,
    }
    run = train(toy.config(task, family, **settings, **overrides), tmp_path / "run")
    lines = map(json.loads, (run / "metrics.jsonl").read_text().splitlines())
    first, *_, last = (line["generation_loss"] for line in lines)
    assert last < 0.1 * first
    answer = Reader.load(run, beams=1).answer(record["question"], record["passages"])
    assert answer.text == "4 7"
