import pytest

from msmrc_jax import Example, InputError
from msmrc_jax.evaluation.inspection import inspect, label
from tests.toy import write

PASSAGE = "The stall sells figs (when ripe) and dates. It shuts at noon."
ANSWERS = {
    "one_span": ["At noon"],
    "multi_span": ["figs and dates"],
    "partial": ["figs or plums"],
    "unsupported": ["Plums."],
    "yes_no": ["Yes."],
    "unanswerable": [],
}


@pytest.mark.parametrize("kind", ANSWERS)
def test_each_kind_of_answer_is_recognised(kind):
    assert label(Example("what", ["", PASSAGE], ANSWERS[kind])).kind == kind


def test_a_far_full_stop_makes_no_second_span():
    assert label(Example("what", [PASSAGE], ["The stall sells figs."])).kind == "one_span"


def test_counts_lengths_ceilings_and_faults(tmp_path):
    rows = [{"question": "what", "passages": [PASSAGE], "answers": ANSWERS[k]} for k in ANSWERS]
    rows = [*rows[:2], rows[-1], rows[-1], {"question": "a b c", "passages": ["x", "y"]}, {"id": 1}]
    result = inspect(write(tmp_path / "d.jsonl", rows), None, None)
    assert (result["format"], result["examples"], result["labelled"]) == ("jsonl", 5, 4)
    shares = {kind: share for kind, share in result["shares"].items() if share}
    assert shares == {"one_span": 25, "multi_span": 25, "unanswerable": 50}
    # "and dates" has precision 1 and recall 2/3.
    single = (100 + 100 * 2.44 * (2 / 3) / (2 / 3 + 1.44)) / 2
    assert result["rouge_l_ceiling"] == pytest.approx({"multi_span": 100, "one_span": single})
    assert result["lengths"]["question_words"] == {"p50": 1, "p90": 3, "p99": 3, "p100": 3}
    (fault,) = result["faults"]
    assert "d.jsonl:6: no 'question'" in fault


def test_rows_that_training_would_drop_are_named(tmp_path):
    rows = [
        {"question": "figs", "passages": [PASSAGE, "x"], "answers": ANSWERS[k]} for k in ANSWERS
    ]
    unlabelled = {"question": "what", "passages": [PASSAGE]}
    result = inspect(write(tmp_path / "d.jsonl", [*rows, unlabelled]), None, None)
    unsupported, blank = result["dropped"]
    assert "d.jsonl:4: training would drop this row, since no passage has enough" in unsupported
    assert "d.jsonl:7: training would drop this row, since it has no answer" in blank
    assert not result["faults"]
    assert not inspect(write(tmp_path / "e.jsonl", [unlabelled]), None, None)["dropped"]


def test_a_cut_file_is_a_fault_and_a_missing_one_an_error(tmp_path):
    (tmp_path / "d.json").write_text('[{"question": "q", "passages": "p"},\n{"question": "q')
    result = inspect(tmp_path / "d.json", None, None)
    assert result["examples"] == 1 and "d.json:2: invalid JSON" in result["faults"][0]
    with pytest.raises(InputError, match="no such file"):
        inspect(tmp_path / "absent", None, None)


def test_a_row_with_thousands_of_answers_is_measured_against_its_likeliest(tmp_path):
    answers = [f"plums {number} " * 50 for number in range(3000)] + ["figs and dates"]
    row = {"question": "what", "passages": [PASSAGE], "answers": answers}
    result = inspect(write(tmp_path / "d.jsonl", [row]), None, None)
    assert result["rouge_l_ceiling"]["multi_span"] == pytest.approx(100)
