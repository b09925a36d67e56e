"""`serve --documents` gives out quotes, and never files."""

from tests.documents.test_asking import WELL, notes, scripted  # noqa: F401


def test_a_question_needs_no_passages(serve, gated):
    gated.reader = scripted(5, "42 metres")
    client = serve(has_documents=True)
    records = [{"question": "how deep is the well"}, {"question": "zebra"}, {}]
    answered, refused, faulty = client.post("/answer", json=records).json()
    assert (answered["answer"], answered["quotes"][0]["text"]) == ("42 metres", WELL)
    assert (refused["answer"], refused["quotes"]) == (None, [])
    assert "no 'question'" in faulty["error"]
    assert client.get("/notes/well.md").status_code == 404
    assert "QuotedResult" in client.get("/openapi.json").text


def test_the_page_asks_only_for_a_question(serve, gated, browser):
    gated.reader = scripted(5, "42 metres")
    page = browser.new_page()
    page.goto(str(serve(has_documents=True).base_url))
    assert page.is_hidden("#text")
    page.fill("#question", "how deep is the well")
    page.press("#question", "Enter")
    assert page.inner_text("h2") == page.inner_text("mark") == "42 metres"
    assert "notes/well.md:3 › Depth" in page.inner_text("#result")
