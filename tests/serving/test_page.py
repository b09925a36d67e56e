"""The server's page, in a real browser."""

import types

import pytest

from msmrc_jax import Answer, Span
from tests.inference.models import NUMBERS, PLAIN, QUOTED
from tests.serving.conftest import eventually, metric


@pytest.fixture
def page(browser):
    page = browser.new_page()
    page.set_default_timeout(120_000)
    yield page
    page.close()


@pytest.fixture
def open_page(page, serve):
    """Gives the server's client. Fails on a script's error, and on any request to elsewhere."""
    faults = []

    def open_with(**options):
        client = serve(**options)
        url = str(client.base_url)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("request", lambda sent: sent.url.startswith(url) or faults.append(sent.url))
        page.goto(url)
        return client

    yield open_with
    assert not faults


def submit(page, text, question="how deep"):
    page.fill("#text", text)
    page.fill("#question", question)
    page.press("#question", "Enter")


def ask(page, text):
    submit(page, text)
    page.wait_for_selector("article")


def says(page, words):
    return page.wait_for_selector(f"#status:has-text({words!r})").inner_text()


def always_answer(gated, text, *marks, **fields):
    """Has the reader cite these words of `text`."""
    spans = [Span(0, text.index(mark), text.index(mark) + len(mark), mark, 1.0) for mark in marks]
    answer = Answer(" ".join(marks) or None, spans=tuple(spans), **fields)
    gated.reader = types.SimpleNamespace(answer_batch=lambda *_, **__: [answer])
    return answer


def test_the_page_marks_the_spans_and_keeps_text_as_text(page, open_page, reader):
    passage = f"😀 {NUMBERS} <b>at</b>"
    rival = "the 5 <i>well</i> and 9 in water 😀"
    expected = reader.answer("how deep", [rival, passage], top_k=3)
    assert expected.spans
    assert expected.alternatives
    open_page()
    ask(page, f"{rival}\n \n{passage}")
    best = page.locator("article").first
    assert best.locator("h2").inner_text() == expected.text
    assert best.locator("small").inner_text() == f"Confidence {expected.confidence:.2f}"
    assert best.locator("mark").all_inner_texts() == [span.text for span in expected.spans]
    assert best.locator("p").inner_text() == (rival, passage)[expected.spans[0].passage]
    assert page.locator("h3").all_inner_texts() == [f"Or: {a.text}" for a in expected.alternatives]
    assert page.locator("b").count() == 0


def test_the_page_says_whether_the_key_is_missing_or_wrong(page, open_page):
    open_page(api_key="sésame ключ")
    assert not page.is_visible("#key")
    submit(page, NUMBERS)
    says(page, "needs its API key")
    page.keyboard.type("sesame\n")
    says(page, "key is wrong")
    page.fill("#key", "sésame ключ")
    ask(page, NUMBERS)
    assert (page.inner_text("h2"), page.inner_text("#status")) == (QUOTED, "")


@pytest.mark.full
def test_the_page_waits_for_a_server_that_warms_up_or_has_stopped(page, open_page, serve, gated):
    gated.may_warm_up.clear()
    client = open_page()
    says(page, "warming up")
    gated.may_warm_up.set()
    page.wait_for_selector("#status:empty", state="attached")

    client.service.stop()
    client.thread.join()
    submit(page, NUMBERS)
    says(page, "has stopped")
    gated.may_warm_up.clear()
    serve(port=client.base_url.port)
    says(page, "warming up")
    gated.may_warm_up.set()
    assert (page.inner_text("h2"), page.inner_text("#status")) == (QUOTED, "")


@pytest.mark.full
def test_the_page_waits_its_turn_but_does_not_repeat_what_breaks(page, open_page):
    open_page()
    page.route("**/answer", lambda route: route.fulfill(status=429, json={"error": "full"}))
    submit(page, NUMBERS)
    says(page, "busy")
    page.unroute("**/answer")
    assert page.inner_text("h2") == QUOTED

    page.route("**/answer", lambda route: route.abort())
    submit(page, NUMBERS)
    says(page, "broke twice")


def test_failures_are_in_plain_words(page, open_page):
    open_page(max_body_bytes=200_000)
    for text, question, message in [
        (" ", "how", "Give some text to read."),
        ("a", " ", "Type a question."),
        ("a", "b" * 100_001, "The question has 100,001 characters; the limit is 100,000."),
        ("a" * 200_001, "how", "The text is too long for this server. Try a part of it."),
        ("a", "poison", "The model failed on this question. Try another wording, or another text."),
    ]:
        submit(page, text, question)
        assert says(page, message[:16]) == message
    page.route("**/answer", lambda route: route.fulfill(status=403, body="<h1>Forbidden</h1>"))
    submit(page, "a")
    says(page, "could not answer")


def test_a_refusal_has_no_guesses_under_it(page, open_page, gated):
    guess = always_answer(gated, NUMBERS, "river")
    warnings = ("passage 0 was cut off at character 9", "passages not read, for lack of room: 1, 2")
    always_answer(gated, NUMBERS, alternatives=(guess,), reason="the threshold", warnings=warnings)
    open_page()
    ask(page, NUMBERS)
    assert list(filter(None, page.inner_text("#result").splitlines())) == [
        "how deep",
        "No answer",
        "The text does not seem to answer this question.",
        "Warning: Passage 1 was cut off at character 9.",
        "Warning: Passages not read, for lack of room: 2, 3.",
    ]


def test_long_text_is_cut_to_the_words_around_the_marks(page, open_page, gated):
    filler = "filler 😀 " * 400
    text = f"{filler}before FIRST between SECOND after {filler}near THIRD {filler}"
    always_answer(gated, text, "FIRST", "SECOND", "THIRD")
    open_page()
    ask(page, text)
    excerpt = page.inner_text("article p")
    assert page.locator("mark").all_inner_texts() == ["FIRST", "SECOND", "THIRD"]
    assert len(excerpt) < 1000
    before, first, second, after = excerpt.split("…")
    assert (before, after) == ("", "")
    assert "😀 before FIRST between SECOND after filler" in first
    assert "😀 near THIRD filler" in second
    assert first in text and second in text


def test_the_answer_comes_into_view_and_focus_with_its_question(page, open_page):
    page.set_viewport_size({"width": 360, "height": 480})
    open_page()
    ask(page, NUMBERS)
    assert page.evaluate("document.activeElement.id") == "result"
    for part in (".question", "h2", "mark"):
        box = page.locator(part).first.bounding_box()
        assert 0 <= box["y"] <= 480 - box["height"]
    assert page.evaluate("document.documentElement.scrollWidth") <= 360
    page.fill("#question", "how wide")
    assert page.inner_text(".question") == "how deep"


def test_a_new_question_replaces_one_that_is_under_way(page, open_page, gated):
    client = open_page()
    gated.may_answer.clear()
    submit(page, PLAIN, "how wide")
    eventually(lambda: gated.batches)
    submit(page, NUMBERS)
    eventually(lambda: metric(client, "msmrc_requests_total", status="499"))
    page.fill("#question", "the next one")
    gated.may_answer.set()
    assert (page.inner_text(".question"), page.inner_text("h2")) == ("how deep", QUOTED)
    assert page.evaluate("document.activeElement.id") == "question"


def test_marks_leave_english_inside_hebrew_in_its_order(page, open_page, gated):
    text = f"הוא {'Latin ' * 200}גר בעיר New York City מאז"
    always_answer(gated, text, "New", "York")
    open_page()
    ask(page, text)
    page.add_style_tag(content="article p { white-space: pre }")
    new, york = (mark.bounding_box() for mark in page.locator("mark").all())
    assert new["x"] < york["x"]
    assert page.eval_on_selector("article p", "p => getComputedStyle(p).direction") == "rtl"


def test_the_page_works_whatever_the_columns_are_called(page, open_page):
    client = open_page(columns={"question": "passages", "passages": "Body"})
    ask(page, NUMBERS)
    assert page.inner_text("h2") == QUOTED
    record = {"passages": "how deep", "Body": NUMBERS}
    assert client.post("/answer", json=record).json()["answer"] == QUOTED
