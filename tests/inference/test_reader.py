import concurrent.futures
import itertools
import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from msmrc_jax import Example, InputError, Reader, read_examples, score
from msmrc_jax.artifacts.stored import export_model, open_model
from tests.tiny import FAMILIES
from tests.toy import example_of

NUMBERS, PLAIN = "the 4 river of 7 well", "people in the city at the river"


@pytest.fixture(scope="module")
def reader(toy):
    return Reader.load(toy.multispan)


@pytest.mark.smoke
def test_ranks_composes_and_cites(toy, reader):
    answer = reader.answer("how deep the well", [PLAIN, "", {"text": NUMBERS, "id": "doc"}])
    assert answer.text == "4 7" and answer.score > 0.5
    assert [(s.passage, s.start, s.end, s.passage_id) for s in answer.spans] == [
        (2, 4, 5, "doc"),
        (2, 15, 16, "doc"),
    ]
    assert score(reader.answer_batch(read_examples(toy.test)), toy.test)["rouge_l"] > 90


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
    assert [answer.text for answer in answers] == [None, "4 7", None, None]
    assert (answers[0].score, answers[0].reason) == (0, "no passage has any text")
    with pytest.raises(InputError, match="question is blank"):
        reader.answer(" ", [NUMBERS])
    with pytest.raises(InputError, match="expected an Example"):
        reader.answer_batch([{"question": "q"}])


def test_spans_come_from_one_passage_whatever_the_order(toy, reader, cases):
    example = example_of(cases["conflict"])
    one, other = (
        reader.answer(example.question, passages, abstain=False)
        for passages in (example.passages, example.passages[::-1])
    )
    assert one.text == other.text
    assert [{s.passage for s in a.spans} for a in (one, other)] in ([{0}, {1}], [{1}, {0}])
    both = Reader.load(toy.multispan, answer_passages=2).answer("how deep", [NUMBERS, "at 9 on"])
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
    assert (answer.spans[-1].text, answer.spans[-1].start) == ("7", 60 * (len(PLAIN) + 1) + 15)


def test_threads_batches_and_single_questions_agree_in_few_shapes(toy):
    reader, examples = Reader.load(toy.multispan), list(read_examples(toy.test))
    reader.warm_up()
    compiled = reader._pipeline._predictor._encoder._predict._cache_size
    shapes = compiled()
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        alone = list(pool.map(lambda e: reader.answer(e.question, e.passages), examples))
    together = reader.answer_batch(examples)
    assert [answer.text for answer in alone] == [answer.text for answer in together]
    np.testing.assert_allclose(*([a.score for a in x] for x in (alone, together)), atol=1e-4)
    assert compiled() == shapes <= 4


def test_a_stream_is_read_only_as_far_as_needed(reader):
    endless = (Example("how deep", [NUMBERS], id=index) for index in itertools.count())
    assert [answer.id for answer in itertools.islice(reader.answer_stream(endless), 2)] == [0, 1]


def test_the_callers_order_or_a_cross_encoder_can_rank(toy):
    by_order = Reader.load(toy.multispan, ranker="order")
    assert by_order.answer("how", ["", PLAIN, NUMBERS], abstain=False).spans[0].passage == 1
    squad = toy.checkpoint("distilbert", "pointer")
    ranked = Reader.load(squad, ranker=toy.multispan)
    assert ranked.answer("how deep", [PLAIN, NUMBERS, PLAIN]).spans[0].passage == 1
    assert ranked.answer("how deep", [PLAIN]).text is None
    with pytest.raises(InputError, match="can't rank passages"):
        Reader.load(toy.multispan, ranker=squad)


def test_a_ranker_orders_and_gates_a_generator(toy):
    reader = Reader.load(toy.checkpoint("t5"), ranker=toy.multispan, beams=1)
    answer = reader.answer("how deep", [f"{PLAIN} " * 80, NUMBERS])
    assert any(warning.startswith("passage 0 was cut") for warning in answer.warnings)
    assert not any("not read" in warning for warning in answer.warnings)
    assert reader.answer("how deep", [f"{PLAIN} " * 80]).text is None


def test_a_generator_can_be_told_to_read_everything(toy):
    passages = [PLAIN] * 30 + [NUMBERS]
    cut, fused = (
        Reader.load(toy.reag, beams=1, fusion=fusion).answer("how deep", passages, abstain=False)
        for fusion in (False, True)
    )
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


@pytest.mark.parametrize("run", ["multispan", "reag"])
def test_an_export_answers_as_its_run_with_no_training_library(toy, tmp_path, run):
    export_model(open_model(getattr(toy, run)), tmp_path / "export")
    moved = shutil.move(tmp_path / "export", tmp_path / "moved")
    program = f"""
import json, sys
from msmrc_jax import Reader
reader = Reader.load({str(moved)!r})
assert not {{"orbax", "grain", "optax", "torch"}} & set(sys.modules)
print(json.dumps(reader.answer("how deep", {[PLAIN, NUMBERS]!r}).to_dict()))
"""
    printed = subprocess.run([sys.executable, "-c", program], stdout=subprocess.PIPE, check=True)
    expected = Reader.load(getattr(toy, run)).answer("how deep", [PLAIN, NUMBERS])
    assert json.loads(printed.stdout) == expected.to_dict()
    with pytest.raises(InputError, match="already exists"):
        export_model(open_model(moved), moved)


def test_a_newer_or_damaged_card_is_refused(toy, tmp_path):
    metadata = shutil.copytree(toy.multispan, tmp_path / "run") / "msmrc.json"
    metadata.write_text(metadata.read_text().replace('"format_version": 1', '"format_version": 2'))
    with pytest.raises(InputError, match="format version 2 is newer"):
        Reader.load(metadata.parent)
    metadata.write_text("{")
    with pytest.raises(InputError, match=r"msmrc\.json is damaged"):
        Reader.load(metadata.parent)


def test_the_documented_retriever_recipe(toy, tmp_path, monkeypatch):
    page = (Path(__file__).parents[2] / "docs" / "python.md").read_text()
    (recipe,) = (c for c in re.findall(r"```python\n(.*?)```", page, re.DOTALL) if "bm25s" in c)
    monkeypatch.chdir(tmp_path)
    shutil.copytree(toy.multispan, "runs/quickstart")
    Path("corpus.txt").write_text("\n".join([PLAIN] * 6 + ["the 4 river of 7 deep well"]))
    exec(recipe, scope := {})
    assert {span.passage_id for span in scope["answer"].spans} == {6}


@pytest.mark.parametrize("run", ["multispan", "reag"])
def test_every_awkward_case_is_answered_from_its_own_text_or_refused(toy, cases, run):
    asked = [case for name, case in cases.items() if name != "blank-question"]
    answers = Reader.load(getattr(toy, run)).answer_batch(map(example_of, asked), abstain=False)
    for case, answer in zip(asked, answers, strict=True):
        empty = case["id"] in ("no-passages", "all-blank")
        assert (answer.text is None, bool(answer.reason), not answer.spans) == (empty,) * 3
        assert all(case["passages"][s.passage][s.start : s.end] == s.text for s in answer.spans)
        assert 0 <= answer.score <= 1
        assert case["id"] != "question-too-long" or "question was cut" in answer.warnings[0]
