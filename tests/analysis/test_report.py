"""The report, in a real browser."""

from unittest import mock

import pytest

from msmrc_jax.analysis import runs
from msmrc_jax.analysis.report import report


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


@pytest.mark.parametrize("width", [360, 1280])
def test_the_page_fits_and_shows_its_figures(page, study, width):
    page.set_viewport_size({"width": width, "height": 800})
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.inner_text(".headlines b") == f"{study.metrics().rows[0]['value']:.1f}"
    widths = page.eval_on_selector_all("img", "images => images.map(image => image.naturalWidth)")
    assert len(widths) == 8 and all(widths)
    assert "rouge_l" not in page.inner_text("body") and "e-1" not in page.inner_text("#breakdowns")
    gold, predicted = (page.locator(".sides > div").nth(n).bounding_box() for n in (0, 1))
    assert gold["y"] == predicted["y"] and gold["x"] < predicted["x"]
