"""The report, in a real browser."""

import dataclasses
import io
from unittest import mock

import pytest
from matplotlib.image import imread

from msmrc_jax import Example
from msmrc_jax.analysis import Study, runs
from msmrc_jax.analysis.report import report
from msmrc_jax.analysis.table import Chart
from tests.inference.models import MULTISPAN, NUMBERS, PLAIN, QUOTED


@pytest.fixture(scope="module")
def file(toy, study, tmp_path_factory):
    path = tmp_path_factory.mktemp("report") / "report.html"
    with mock.patch.object(runs, "read_log", wraps=runs.read_log) as read_log:
        page = report(study, study.examples[6].id, toy.multispan, 2000)
    assert read_log.call_count == 1
    path.write_text(page, encoding="utf-8")
    return path


@pytest.fixture
def page(browser, file):
    page, faults = browser.new_page(offline=True), []
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: faults.append(message.text))
    page.on("request", lambda r: r.url.startswith(("data:", file.as_uri())) or faults.append(r.url))
    page.goto(file.as_uri())
    yield page
    assert not faults


def shown(page, name):
    while page.is_visible("#more"):
        page.click("#more")
    return page.eval_on_selector_all("article", f"cards => cards.map(card => card.dataset.{name})")


def test_examples_are_sorted_and_filtered(page, study):
    scores = [answer.score for answer in study.answers]
    page.select_option("[name=order]", "highest score first")
    assert list(map(float, shown(page, "score"))) == sorted(scores, reverse=True)
    page.fill("[name=high]", "0.5")
    assert 0 < len(shown(page, "score")) == sum(score <= 0.5 for score in scores) < 60
    page.fill("[name=high]", "")
    page.select_option("[name=order]", "as in the data")
    page.select_option("[name=kind]", "unanswerable")
    assert shown(page, "position") == list("123456")
    page.select_option("[name=kind]", "")
    page.select_option("[name=outcome]", "abstained")
    assert len(shown(page, "score")) == sum(answer.text is None for answer in study.answers)


def test_text_stays_text(page, study):
    example = study.examples[6]
    page.fill("[name=search]", "WINDOW.broken")
    card = page.inner_text("article")
    assert all(text in card for text in (example.question, *example.passages, *example.answers))
    assert example.id in page.inner_text("header") and page.evaluate("window.broken") is None
    assert page.locator("script").count() == 1 and not page.locator("article img").count()


@pytest.mark.parametrize("width", [320, 360, 500, 1280])
def test_the_page_fits_and_shows_its_figures(page, study, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    page.evaluate("document.querySelectorAll('#metrics details').forEach(one => one.open = true)")
    hidden = "tables => tables.map(table => table.scrollWidth - table.clientWidth)"
    assert set(page.eval_on_selector_all(".table", hidden)) == {0}
    assert page.inner_text(".headlines b") == f"{study.metrics().rows[0]['value']:.1f}"
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 8 and all(widths)
    assert "rouge_l" not in page.inner_text("body") and "e-1" not in page.inner_text("#breakdowns")
    gold, predicted = (page.locator(".sides > div").nth(n).bounding_box() for n in (0, 1))
    assert gold["y"] == predicted["y"] and gold["x"] < predicted["x"]


def test_the_filters_still_apply_after_back(page, file):
    page.select_option("[name=kind]", "unanswerable")
    page.select_option("[name=order]", "as in the data")
    page.goto(f"{file.as_uri()}?elsewhere")
    page.go_back()
    page.wait_for_selector("#count:text('6 of 60')")
    assert page.input_value("[name=kind]") == "unanswerable"
    assert shown(page, "position") == list("123456")


def test_search_finds_the_data_and_not_the_labels(page, study):
    for label in ("gold", "predicted", "score", "rouge", "other passage", "no answer", "[0]"):
        page.fill("[name=search]", label)
        assert not shown(page, "position"), label
    example = study.examples[20]
    for text in (str(example.id), example.question, example.answers[0], *example.passages):
        page.fill("[name=search]", text)
        assert "21" in shown(page, "position"), text


@pytest.mark.parametrize(("scheme", "is_dark"), [("light", False), ("dark", True)])
def test_the_page_and_its_charts_follow_the_theme(page, scheme, is_dark):
    page.emulate_media(color_scheme=scheme)
    for part in ("header", ".headlines div", "img", "#controls", "article"):
        pixels = imread(io.BytesIO(page.locator(part).first.screenshot()))[..., :3].mean(axis=-1)
        assert (pixels.mean() < 0.5) == is_dark, part
        assert pixels.max() - pixels.min() > 0.6, part


def show(page, study, count=1000):
    page.goto("about:blank")
    page.set_content(report(study, "data", None, count))


@pytest.mark.full
def test_a_sample_keeps_the_head_of_each_order(page):
    examples = [Example("how deep", NUMBERS, QUOTED, id=number) for number in range(90)]
    for number in (7, 43, 89):
        examples[number] = Example("how deep", NUMBERS, "city", id=number)
    examples[50] = Example("how deep", PLAIN, [], id=50)
    show(page, Study(MULTISPAN, examples), count=20)
    worst_first = shown(page, "id")
    assert len(set(worst_first)) == 20
    assert set(worst_first[:3]) == {"7", "43", "89"}
    page.select_option("[name=order]", "lowest score first")
    assert shown(page, "id")[0] == "50"


@pytest.mark.full
def test_a_refusal_shows_the_passage_that_matters(page):
    passages = [PLAIN, NUMBERS, "water on the city"]
    unlabelled = Example("how deep", passages, "water on")
    examples = [
        unlabelled,
        dataclasses.replace(unlabelled, answers=["Yes"], selected=[False, False, True]),
        dataclasses.replace(unlabelled, answers=[]),
    ]
    study = Study(MULTISPAN, examples, abstain_threshold=1.0)
    assert [answer.text for answer in study.answers] == [None] * 3
    show(page, study)
    page.select_option("[name=order]", "as in the data")
    expected = [f"[{index}] {passages[index]}" for index in (2, 2, 1)]
    assert page.locator("article p:visible").all_inner_texts() == expected
    assert page.locator("#breakdowns img, #confidence img").count() == 0
    assert "answered no question" in page.inner_text("#confidence")


@pytest.mark.full
def test_data_with_no_answerable_question_gives_no_empty_plot(page):
    study = Study(MULTISPAN, [Example("how deep", text, []) for text in (NUMBERS, *[PLAIN] * 3)])
    with mock.patch.object(
        Chart, "_repr_svg_", autospec=True, side_effect=Chart._repr_svg_
    ) as to_svg:
        show(page, study)
    assert to_svg.call_count == 5
    for (axes,) in (call.args[0].axes for call in to_svg.call_args_list):
        points = [len(line.get_xdata()) for line in axes.lines]
        points += [len(dots.get_offsets()) for dots in axes.collections]
        assert axes.patches or (points and all(points))
    assert page.inner_text(".headlines").split() == ["75.0", "%", "rightly", "refused"]
    assert "ROUGE-L" not in page.inner_text("#breakdowns")
