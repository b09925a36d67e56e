import concurrent.futures
import itertools
import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msmrc_jax import Example, InputError, Reader, read_examples, score
from msmrc_jax.artifacts.exports import export_model
from msmrc_jax.artifacts.stored import open_model
from tests.inference.models import (
    MULTISPAN,
    NUMBERS,
    PLAIN,
    QUOTED,
    REAG,
    RELEASE,
    assert_same_answers,
)
from tests.tiny import FAMILIES
from tests.toy import example_of

UNREADABLE = ["\u200b", "\ufeff \u200d\n", "\xad\u2060", "\0\x1f", "\ufe0f\u0301", "\u3164\u2800"]
UNREADABLE += ["\ufffd\ufffc", "\u202e\U000e0041", "\ue000", "\u3000\xa0"]


@pytest.mark.smoke
def test_ranks_composes_and_cites(toy, reader):
    answer = reader.answer("how deep the well", [PLAIN, "", {"text": NUMBERS, "id": "doc"}])
    assert answer.text == QUOTED and answer.score > 0.5
    assert [(s.passage, s.start, s.end, s.passage_id) for s in answer.spans] == [(2, 4, 16, "doc")]
    plain = Reader.load(MULTISPAN, joining="plain")
    assert score(plain.answer_batch(read_examples(toy.test)), toy.test)["rouge_l"] > 90


def test_abstains_unless_told_not_to(reader):
    refused = reader.answer("how deep the well", [PLAIN])
    assert refused.text is None and not refused.spans and "threshold" in refused.reason
    forced = reader.answer("how deep the well", [PLAIN], abstain=False)
    assert forced.text and forced.score == refused.score < 0.5


def test_a_yes_carries_its_evidence(reader):
    answer = reader.answer("is it deep the well of", [PLAIN, NUMBERS])
    assert (answer.text, [span.text for span in answer.spans]) == ("Yes", [NUMBERS])


def test_nothing_to_read_is_an_abstention_that_keeps_its_slot(reader):
    passages = [[], [NUMBERS], ["", " \t\n"], ["\u200b"]]
    answers = reader.answer_batch([Example("how deep", p) for p in passages], abstain=False)
    assert [answer.text for answer in answers] == [None, QUOTED, None, None]
    assert (answers[0].score, answers[0].reason) == (0, "no passage has any text")
    with pytest.raises(InputError, match="question is blank"):
        reader.answer(" ", [NUMBERS])
    with pytest.raises(InputError, match="expected an Example"):
        reader.answer_batch([{"question": "q"}])


def test_spans_come_from_one_passage_whatever_the_order(reader, cases):
    example = example_of(cases["conflict"])
    one, other = (
        reader.answer(example.question, passages, abstain=False)
        for passages in (example.passages, example.passages[::-1])
    )
    assert one.text == other.text
    assert [{s.passage for s in a.spans} for a in (one, other)] in ([{0}, {1}], [{1}, {0}])
    both = Reader.load(MULTISPAN, answer_passages=2).answer("how deep", [NUMBERS, "at 9 on"])
    assert {span.passage for span in both.spans} == {0, 1}


@settings(max_examples=60)
@given(
    st.lists(st.text(max_size=60) | st.text("4 e\u0301\u200d🚶ﬁİ東\r\n.", max_size=99), max_size=3)
)
def test_spans_slice_the_callers_text(reader, passages):
    answer = reader.answer("how deep", passages, abstain=False)
    assert 0 <= answer.score <= 1 and bool(answer.spans) == (answer.text is not None)
    for span in answer.spans:
        assert passages[span.passage][span.start : span.end] == span.text != ""


def test_a_long_passage_is_read_to_its_end(reader):
    answer = reader.answer("how deep", [f"{PLAIN} " * 60 + NUMBERS], abstain=False)
    assert (answer.spans[-1].text, answer.spans[-1].start) == (QUOTED, 60 * (len(PLAIN) + 1) + 4)


def test_threads_batches_and_single_questions_agree_in_few_shapes(toy, compiled):
    reader = Reader.load(MULTISPAN)
    examples = list(read_examples(toy.test))
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda e: reader.answer(e.question, e.passages), examples))
    together = reader.answer_batch(examples)
    assert [answer.text for answer in alone] == [answer.text for answer in together]
    np.testing.assert_allclose(*([a.score for a in x] for x in (alone, together)), atol=1e-4)
    assert 1 <= compiled.count("jit(predict)") <= 4


@pytest.mark.parametrize(
    ("model", "settings", "on_gpu"),
    [
        (MULTISPAN, {}, False),
        (None, {"ranker": MULTISPAN, "max_length": 256}, False),
        (MULTISPAN, {}, True),
        (REAG, {"beams": 2, "max_length": 256}, False),
    ],
)
def test_no_question_compiles_after_warm_up(toy, model, settings, on_gpu, pretend_gpu, compiled):
    if on_gpu:
        pretend_gpu()
    reader = Reader.load(model or toy.checkpoint("bert", "pointer"), **settings)
    reader.warm_up()
    assert compiled
    compiled.clear()
    for passages in (1, 2, 5, 20, 60):
        reader.answer("how deep", [f"{PLAIN} {number} " * 3 for number in range(passages)])
    reader.answer("how deep", [f"{PLAIN} " * 90, NUMBERS])
    reader.answer_batch([Example("how deep", NUMBERS)])
    assert not compiled


def test_a_reader_with_other_weights_compiles_nothing_and_leaves_the_first_alone(reader, compiled):
    before = reader.answer("how deep", [PLAIN, NUMBERS], abstain=False)
    compiled.clear()
    halved = reader.with_params(jax.tree.map(lambda array: array / 2, reader.model.params))
    assert halved.answer("how deep", [PLAIN, NUMBERS], abstain=False).score != before.score
    assert reader.answer("how deep", [PLAIN, NUMBERS], abstain=False) == before
    assert not compiled


def test_a_stream_is_read_only_as_far_as_needed(reader):
    numbers = itertools.count()
    endless = (Example("how deep", [NUMBERS], id=number) for number in numbers)
    assert [answer.id for answer in itertools.islice(reader.answer_stream(endless), 2)] == [0, 1]
    assert next(numbers) <= 256


def test_a_failing_stream_first_gives_the_answers_that_were_under_way(reader):
    def examples():
        yield from (Example("how deep", [NUMBERS], id=number) for number in range(256))
        raise ConnectionError("the database is gone")

    answers = reader.answer_stream(examples())
    assert [answer.id for answer in itertools.islice(answers, 256)] == list(range(256))
    with pytest.raises(ConnectionError, match="database"):
        next(answers)


@pytest.mark.parametrize(
    "family, ranker",
    [("bert", "order"), ("roberta", "order"), ("roberta", "model"), ("bert", "roberta")],
)
def test_a_passage_with_no_readable_text_is_never_read(toy, family, ranker):
    # RoBERTa's tokenizer has tokens for any bytes, while BERT's drops most of these.
    if ranker == "roberta":
        ranker = toy.checkpoint("roberta", "relevance")
    reader = Reader.load(toy.checkpoint(family, "pointer"), ranker=ranker)
    batch = [[blank, NUMBERS] for blank in UNREADABLE] + [[*UNREADABLE, NUMBERS], UNREADABLE]
    *answers, refused = reader.answer_batch([Example("how", p) for p in batch], abstain=False)
    assert [answer.spans[0].passage for answer in answers] == [len(p) - 1 for p in batch[:-1]]
    assert (refused.text, refused.reason) == (None, "no passage has any text")


def test_a_generator_reads_no_unreadable_passage(generator):
    examples = [Example("how deep", [*UNREADABLE, NUMBERS]), Example("how deep", UNREADABLE)]
    padded, refused = generator.answer_batch(examples, abstain=False)
    plain = generator.answer("how deep", [NUMBERS], abstain=False)
    assert (padded.text, padded.score) == (plain.text, pytest.approx(plain.score, abs=1e-4))
    assert refused.reason == "no passage has any text"


def test_a_passage_that_the_tokenizer_empties_takes_no_place(tmp_path):
    folder = shutil.copytree(MULTISPAN, tmp_path / "model")
    spec = json.loads((folder / "tokenizer.json").read_text())
    spec["normalizer"] = {"type": "Replace", "pattern": {"String": "§"}, "content": ""}
    (folder / "tokenizer.json").write_text(json.dumps(spec))
    answer = Reader.load(folder, ranker="order").answer("how deep", ["§§", NUMBERS], abstain=False)
    assert answer.text == QUOTED


def test_a_model_trained_with_the_fused_kernel_answers_on_a_cpu(tmp_path, caplog):
    path = shutil.copytree(MULTISPAN, tmp_path / "model") / "msmrc.json"
    metadata = json.loads(path.read_text())
    metadata["config"] |= {"model.fused_attention": True, "model.dtype": "auto"}
    path.write_text(json.dumps(metadata))
    with caplog.at_level("INFO", "msmrc_jax"):
        assert Reader.load(path.parent).answer("how deep", [NUMBERS]).text == QUOTED
    assert "Answering on the CPU, in float32." in caplog.text


def test_a_revision_and_a_dtype_are_checked():
    with pytest.raises(InputError, match="revision"):
        Reader.load(MULTISPAN, revision="main")
    with pytest.raises(InputError, match="bfloat16"):
        Reader.load(MULTISPAN, dtype="float16")


def test_the_callers_order_or_a_cross_encoder_can_rank(toy):
    by_order = Reader.load(MULTISPAN, ranker="order")
    assert by_order.answer("how", ["", PLAIN, NUMBERS], abstain=False).spans[0].passage == 1
    squad = toy.checkpoint("distilbert", "pointer")
    ranked = Reader.load(squad, ranker=MULTISPAN)
    assert ranked.answer("how deep", [PLAIN, NUMBERS, PLAIN]).spans[0].passage == 1
    assert ranked.answer("how deep", [PLAIN]).text is None
    with pytest.raises(InputError, match="can't rank passages"):
        Reader.load(MULTISPAN, ranker=squad)


@pytest.mark.parametrize("ranker", ["model", "order", MULTISPAN])
def test_a_shortlist_answers_as_if_only_its_passages_were_given(reader, ranker):
    passages = [PLAIN, "", f"{PLAIN} city", "the 5 well", "at the river", NUMBERS]
    relevance = reader.answer("how deep", passages).relevance
    best = sorted(sorted([0, 2, 3, 4, 5], key=relevance.__getitem__)[-2:])
    plain = Reader.load(MULTISPAN, ranker=ranker)
    expected = plain.answer("how deep", [passages[index] for index in best])
    short = Reader.load(MULTISPAN, ranker=ranker, shortlist=2, shortlist_ranker=MULTISPAN)

    few = [Example("how deep", given) for given in ([PLAIN, NUMBERS], [], UNREADABLE)]
    found, *others = short.answer_batch([Example("how deep", passages), *few])
    assert (found.text, found.score) == (expected.text, pytest.approx(expected.score, abs=1e-4))
    assert found.spans[0].passage == best[expected.spans[0].passage]
    assert all(value is None for index, value in enumerate(found.relevance) if index not in best)
    assert_same_answers(others, plain.answer_batch(few))


def test_a_shortlist_grows_to_give_the_alternatives_that_are_asked_for():
    reader = Reader.load(MULTISPAN, shortlist=1, shortlist_ranker=MULTISPAN)
    answer = reader.answer("how deep", [PLAIN, "the 5 well", NUMBERS, "a 9 river"], top_k=3)
    assert [value is None for value in answer.relevance] == [True, False, False, False]


def test_a_ranker_orders_and_gates_a_generator():
    reader = Reader.load(REAG, ranker=MULTISPAN, beams=1)
    answer = reader.answer("how deep", [f"{PLAIN} " * 80, NUMBERS])
    assert any(warning.startswith("passage 0 was cut") for warning in answer.warnings)
    assert not any("not read" in warning for warning in answer.warnings)
    assert reader.answer("how deep", [f"{PLAIN} " * 80]).text is None


def test_a_generator_can_be_told_to_read_everything(generator):
    passages = [PLAIN + " " * count for count in range(30)] + [NUMBERS]  # Copies are not read.
    cut = Reader.load(REAG, beams=1).answer("how deep", passages, abstain=False)
    fused = generator.answer("how deep", passages, abstain=False)
    assert any("not read" in warning for warning in cut.warnings) and cut.spans[0].passage < 30
    assert not any("not read" in w for w in fused.warnings) and fused.spans[0].passage == 30


@pytest.mark.parametrize("head", [None, "relevance"])
def test_an_untrained_head_does_not_pose_as_a_reader(toy, head):
    with pytest.raises(InputError, match="no head that was trained to answer"):
        Reader.load(toy.checkpoint("bert", head))


@pytest.mark.parametrize("family", FAMILIES[:3])
def test_a_squad_checkpoint_picks_the_span_that_it_picks_in_transformers(toy, family, caplog):
    import transformers

    folder = toy.checkpoint(family, "pointer")
    inputs = transformers.AutoTokenizer.from_pretrained(folder)("who", PLAIN, return_tensors="pt")
    out = transformers.AutoModelForQuestionAnswering.from_pretrained(folder).eval()(**inputs)
    inside = [i for i, sequence in enumerate(inputs.sequence_ids()) if sequence == 1]
    first, last = max(
        itertools.combinations_with_replacement(inside, 2),
        key=lambda span: out.start_logits[0, span[0]] + out.end_logits[0, span[1]],
    )
    words = PLAIN.split()[inputs.word_ids()[first] : inputs.word_ids()[last] + 1]
    assert Reader.load(folder).answer("who", PLAIN).text == " ".join(words)


def test_an_export_answers_as_its_run_with_no_training_library(tmp_path):
    runs = [RELEASE / "multispan_run", RELEASE / "reag_run"]
    expected = []
    for run in runs:
        expected.append(Reader.load(run).answer("how deep", [PLAIN, NUMBERS]).to_dict())
        export_model(open_model(run), tmp_path / "export")
        moved = shutil.move(tmp_path / "export", tmp_path / run.name)
    program = f"""
import json, sys
from msmrc_jax import Reader
readers = [Reader.load(folder) for folder in sys.argv[1:]]
assert not {{"orbax", "grain", "optax", "torch"}} & set(sys.modules)
print(json.dumps([r.answer("how deep", {[PLAIN, NUMBERS]!r}).to_dict() for r in readers]))
"""
    command = [sys.executable, "-c", program, *(tmp_path / run.name for run in runs)]
    printed = subprocess.run(command, stdout=subprocess.PIPE, check=True)
    assert json.loads(printed.stdout) == expected
    with pytest.raises(InputError, match="already exists"):
        export_model(open_model(moved), moved)


def test_newer_or_damaged_metadata_is_refused(tmp_path):
    metadata = shutil.copytree(MULTISPAN, tmp_path / "run") / "msmrc.json"
    metadata.write_text(json.dumps(json.loads(metadata.read_text()) | {"format_version": 99}))
    with pytest.raises(InputError, match="format version 99 is newer"):
        Reader.load(metadata.parent)
    metadata.write_text("{")
    with pytest.raises(InputError, match=r"msmrc\.json is damaged"):
        Reader.load(metadata.parent)


def test_a_retrievers_ids_come_back_with_the_spans(reader):
    import bm25s  # The smoke tests of this file run on the base install.

    corpus = [PLAIN] * 6 + ["the 4 river of 7 deep well"]
    retriever = bm25s.BM25()
    retriever.index(bm25s.tokenize(corpus))
    question = "how deep is the well"
    hits, _ = retriever.retrieve(bm25s.tokenize(question), k=5)
    answer = reader.answer(question, [{"text": corpus[i], "id": int(i)} for i in hits[0]])
    assert {span.passage_id for span in answer.spans} == {6}


@pytest.mark.parametrize("model", [MULTISPAN, REAG], ids=["multispan", "reag"])
def test_every_awkward_case_is_answered_from_its_own_text_or_refused(cases, model):
    asked = [case for name, case in cases.items() if name != "blank-question"]
    answers = Reader.load(model).answer_batch(map(example_of, asked), abstain=False)
    for case, answer in zip(asked, answers, strict=True):
        empty = case["id"] in ("no-passages", "all-blank")
        assert (answer.text is None, bool(answer.reason), not answer.spans) == (empty,) * 3
        assert all(case["passages"][s.passage][s.start : s.end] == s.text for s in answer.spans)
        assert 0 <= answer.score <= 1
        assert case["id"] != "question-too-long" or "question was cut" in answer.warnings[0]
