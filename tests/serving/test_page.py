import pytest

from tests.inference.models import NUMBERS, PLAIN


@pytest.fixture
def open_page(browser, serve):
    """Fails on a script's error, and on any request that leaves the server."""
    page = browser.new_page()
    faults = []

    def open_with(**options):
        url = str(serve(**options).base_url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        return page

    yield open_with
    page.close()
    assert not faults


def ask(page, text):
    page.fill("#text", text)
    page.fill("#question", "how deep")
    page.click("button")
    page.wait_for_selector("button:enabled", timeout=120_000)


def test_the_page_marks_the_spans_and_keeps_text_as_text(open_page, reader):
    passage = f"😀 {NUMBERS} <b>at</b>"
    rival = "the 5 <i>well</i> and 9 in water 😀"
    expected = reader.answer("how deep", [rival, passage], top_k=3)
    assert expected.spans
    assert expected.alternatives
    page = open_page()
    ask(page, f"{rival}\n \n{passage}")
    best = page.locator("article").first
    assert best.locator("h2").inner_text() == expected.text
    assert best.locator("small").inner_text() == f"Confidence {expected.confidence:.2f}"
    assert best.locator("mark").all_inner_texts() == [span.text for span in expected.spans]
    assert best.locator("p").inner_text() == (rival, passage)[expected.spans[0].passage]
    assert page.locator("h3").all_inner_texts() == [f"Or: {a.text}" for a in expected.alternatives]
    assert page.locator("b").count() == 0


def test_the_page_asks_for_the_key_and_shows_a_refusal(open_page):
    page = open_page(api_key="sesame")
    assert not page.is_visible("#key")
    ask(page, PLAIN)
    assert "needs its API key" in page.inner_text("#result")
    page.fill("#key", "sesame")
    ask(page, PLAIN)
    assert page.inner_text("h2") == "No answer"
