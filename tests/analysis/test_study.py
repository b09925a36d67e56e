import dataclasses
import html.parser
import itertools
import json
import math

import numpy as np
import pytest

from msmrc_jax import Example, InputError, Reader, analysis, score


class Page(html.parser.HTMLParser):
    """The tags of some HTML, its text, and the text inside each kind of tag."""

    def __init__(self, shown):
        super().__init__()
        self.open, self.inside = [], {}
        self.feed(shown._repr_html_())

    def handle_starttag(self, tag, attributes):
        self.inside.setdefault(tag, []).append("")
        self.open += [tag] * (tag not in ("br", "hr"))

    def handle_endtag(self, tag):
        assert self.open.pop() == tag

    def handle_data(self, data):
        for tag in set(self.open):
            self.inside[tag][-1] += data


def test_an_answer_shows_its_passages_as_text_with_its_spans_marked(study):
    for example, answer in zip(study.examples, study.answers, strict=True):
        page = Page(answer)
        assert sorted(page.inside["p"]) == [f"[{i}] {t}" for i, t in enumerate(example.passages)]
        assert page.inside.get("mark", []) == [span.text for span in answer.spans]
        assert not {"script", "img"} & page.inside.keys()
        json.dumps(dataclasses.asdict(answer))
    assert "No answer" in Page(study.answers[0]).inside["i"][0]
    likely = [row["word"] for row in study.word_scores(8).rows if row["score"] >= 0.05]
    assert likely and Page(study.answers[8]).inside["span"][: len(likely)] == likely


def test_figures_and_sweeps_equal_those_of_a_reader(toy, study, examples):
    def scored(**settings):
        return score(Reader.load(toy.multispan, **settings).answer_batch(examples), examples)

    figures, expected = {row["metric"]: row for row in study.metrics().rows}, scored()
    assert figures["rouge_l"]["value"] == pytest.approx(expected["rouge_l"])
    assert figures["bleu_1"]["value_low"] == pytest.approx(expected["intervals"]["bleu_1"][0])
    low, high = study.sweep(composer="ngram", n_max=3, threshold=np.array([0.001, 0.5])).rows
    wide = scored(composer="ngram", n_max=3, threshold=0.001)
    assert high["rouge_l"] > low["rouge_l"] == pytest.approx(wide["rouge_l"])


@pytest.mark.parametrize("by", ["answer_kind", "answer_length", "question_word"])
def test_breakdowns_and_calibration_add_up(study, by):
    whole = study.metrics().rows[0]["value"]
    rows = study.breakdown(by).rows
    assert sum(row["count"] for row in rows) == 60
    if by != "question_word":
        assert (rows[-1][by], rows[-1]["count"], rows[-1]["rouge_l"]) == ("unanswerable", 6, None)
        assert sum(r["count"] * r["rouge_l"] for r in rows[:-1]) / 54 == pytest.approx(whole)
    bins = study.calibration().rows
    assert sum(row["count"] * row["answerable"] / 100 for row in bins) == pytest.approx(54)
    assert bins[0]["answerable"] < bins[-1]["answerable"]


def test_labels_and_candidates(study):
    assert study.labels(8).text == study.examples[8].answers[0]
    assert study.labels(0).text is None
    scores = [row["score"] for row in study.word_scores(8).rows]
    spans = study.candidates(8, None, composer="ngram", n_max=2, threshold=0.5).rows
    means = scores + [math.sqrt(a * b) for a, b in itertools.pairwise(scores)]
    assert [row["score"] for row in spans] == pytest.approx(sorted(means, reverse=True))
    assert [row["passes"] for row in spans] == [row["score"] > 0.5 for row in spans]


def test_two_studies_are_compared_in_pairs(study, words_alone):
    row = analysis.compare(study, words_alone).rows[0]
    assert row["difference"] == pytest.approx(row["first"] - row["second"])
    assert 0 < row["difference_low"] < row["difference"] < row["difference_high"]
    assert len(Page(analysis.disagreements(study, words_alone, 3)).inside["hr"]) == 2
    assert Page(analysis.disagreements(study, study)).inside["p"] == ["No questions."]
    assert "ROUGE-L 100" not in words_alone.worst(1)._repr_html_()


def test_plots_draw_the_logged_figures(toy):
    log = analysis.training_log(toy.multispan).rows
    (line,) = analysis.plot_training(toy.multispan, "word_loss").axes[0].lines
    assert line.get_xydata().tolist() == [[row["step"], row["word_loss"]] for row in log]
    figures = analysis.checkpoints(toy.multispan).rows[-1]
    assert figures.keys() == {"step", "overall_rouge_l", "rouge_l", "bleu_1"}
    table = analysis.Table([{"kind": "$a_$", "y": 2.0, "y_low": 1.0, "y_high": 4.0}])
    assert "<svg" in table.plot("kind", "y")._repr_svg_()
    assert str(table).splitlines()[-1] == "| $a_$ | 2.0 (1.0 to 4.0) |"


def test_mistakes_are_named(toy, study):
    for message, mistake in {
        "beams changes the scores": lambda: study.sweep(beams=[1, 2]),
        "dtype changes the scores": lambda: study.sweep(dtype="bfloat16"),
        "or .syntactic. has cand": lambda: study.candidates(8, composer="expected_overlap"),
        "did you mean 'threshold'": lambda: study.sweep(treshold=[0.1]),
        "alpha would do nothing": lambda: study.sweep(composer="ngram", alpha=[0.5, 1]),
        "no breakdown by 'colour'": lambda: study.breakdown("colour"),
        "lacks 'rouge'": lambda: study.calibration().plot("score", "rouge"),
        "not a run's folder": lambda: analysis.training_log(toy.checkpoint("bert")),
        "has no answers": lambda: analysis.Study(toy.multispan, [Example("q", "p")]),
    }.items():
        with pytest.raises(InputError, match=message):
            mistake()


def test_coverage_keeps_the_most_confident_answers_first(toy):
    study = analysis.Study(toy.multispan, toy.test, abstain=False)
    rows = study.coverage().rows
    assert [row["answered"] for row in rows] == list(range(10, 101, 10))
    assert rows[-1]["rouge_l"] == pytest.approx(100 * study.measurements.rouge_l.mean())
    surest = sorted(answer.confidence for answer in study.answers)[-4:]
    assert rows[0]["expected"] == pytest.approx(25 * sum(surest))
