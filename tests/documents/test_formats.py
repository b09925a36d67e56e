"""Each format gives the quotes, headings and places that a person would."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.files import read_quotes
from msmrc_jax.documents.pdf import read_pdf
from msmrc_jax.documents.quotes import MAX_WORDS, cut_quotes
from tests.documents.making import paragraph, quotes_of, summary, table, write_docx, write_pdf

MARKDOWN = """\
---
title: Handbook
weight: 3
---
# Leave {#leave}

{% note %}
Up to **five** days [carry over]({% page "café" %}).[^1]

## Kinds

You may take:

- annual leave
- sick leave

## Rates

| Grade | Days |
|---|---|
| Junior | 25 |
| Senior | 30 |

## Booking

Book it with:

```sh
leave book --days {% n %} \\
  --paid
```
"""
BOLD = ("Helvetica-Bold", 14)


def test_markdown(tmp_path):
    under = ("Handbook", "Leave")
    assert summary(quotes_of(tmp_path, "a.md", MARKDOWN)) == [
        ("Up to five days carry over.", under, 8),
        ("You may take:\n• annual leave\n• sick leave", (*under, "Kinds"), 12),
        ("Grade: Junior; Days: 25", (*under, "Rates"), 21),
        ("Grade: Senior; Days: 30", (*under, "Rates"), 22),
        ("Book it with:\nleave book --days {% n %} \\\n  --paid", (*under, "Booking"), 26),
    ]


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
@pytest.mark.parametrize("newline", ["\r\n", "\r"])
def test_a_file_reads_alike_however_it_was_saved(tmp_path, encoding, newline):
    text = MARKDOWN + "\nThe café’s crème brûlée costs £4.\n"
    (tmp_path / "B.MD").write_text(text, encoding=encoding, newline=newline)
    assert summary(read_quotes(tmp_path / "B.MD")) == summary(quotes_of(tmp_path, "a.md", text))


def test_invisible_characters_change_nothing(tmp_path):
    noisy = MARKDOWN.replace("---\n", "--- \n").replace("- ", "-\xa0")
    noisy = noisy.replace("Up to", "\x1b[32mUp\0 to\x1b[0m")
    assert quotes_of(tmp_path, "a.md", noisy) == quotes_of(tmp_path, "a.md", MARKDOWN)


def test_html_loses_its_navigation_and_needs_no_end_tags(tmp_path):
    page = """<title>Wells</title><script>track()</script>
    <header><a href="/">Home</a></header><nav>Menu</nav><ul><li><a href="/shop">Shop</a></ul>
    <div class="has-sidebar"><div class="sidebar">Popular</div>
    <h1>Depth<a class="headerlink">#</a></h1><ul><li><a href="#a">Jump</a></ul>
    <p>It is 4<b>2</b> m deep &amp; holds 10<sup>3</sup> litres.<!-- draft --><p hidden>Old.
    <p>Steps:<ol start=3><li>Lower it<li>Raise it</ol>
    <h2>Fees</h2><table><tr><th rowspan=2>Who<th colspan=2>Fee<tr><th>Day<th>Year
    <tr><td rowspan=2>Adult<td>£2<td>£20
    <tr><td colspan=2>Free on Sunday</table>
    <table><tr><th>Rope<td>Hemp<tr><th>Bucket<td>Oak</table></div><footer>Copyright</footer>"""
    quotes = quotes_of(tmp_path, "a.html", page)
    assert [(quote.text, quote.line) for quote in quotes] == [
        ("It is 42 m deep & holds 10^3 litres.\nSteps:\n3. Lower it\n4. Raise it", 5),
        ("Who: Adult; Fee Day: £2; Fee Year: £20", 8),
        ("Who: Adult; Fee Day: Free on Sunday; Fee Year: Free on Sunday", 9),
        ("Rope; Hemp", 10),
        ("Bucket; Oak", 10),
    ]
    assert quotes[1].headings == ("Wells", "Depth", "Fees")
    assert len(quotes_of(tmp_path, "b.html", "<p>An open paragraph." * 3000)) > 100


def test_rst_keeps_what_sphinxs_directives_hold_and_reads_no_other_file(tmp_path):
    (tmp_path / "secret").write_text("password")
    text = f"""\
Wells
=====

.. toctree::
   :maxdepth: 2

   pumps

.. include:: {tmp_path}/secret

.. csv-table::
   :file: {tmp_path}/secret

See :ref:`the pump <pumps>` and ``rope``.

.. seealso::

   Buckets rust.

Draw with:

.. code-block:: sh
   :caption: Drawing

   draw --litres 5

Sizes
-----

.. list-table::
   :header-rows: 1

   * - Well
     - Depth
   * - Old
     - 42 m
"""
    assert summary(quotes_of(tmp_path, "a.rst", text)) == [
        ("See the pump and rope.\nBuckets rust.\nDraw with:\ndraw --litres 5", ("Wells",), 14),
        ("Well: Old; Depth: 42 m", ("Wells", "Sizes"), 35),
    ]


def test_plain_text(tmp_path):
    text = """\
Rules of the Well

1. Drawing

   Water is free.  It was dug in
   1902. Bring:
    - a bucket, which
      is clean
    - a rope

2. Fees
-------

Visitor    Fee
Adult      two pounds
Child      one pound
"""
    title = "Rules of the Well"
    drawing = "Water is free. It was dug in 1902. Bring:\n• a bucket, which is clean\n• a rope"
    assert summary(quotes_of(tmp_path, "a.txt", text)) == [
        (drawing, (title, "1. Drawing"), 5),
        ("Visitor: Adult; Fee: two pounds", (title, "2. Fees"), 15),
        ("Visitor: Child; Fee: one pound", (title, "2. Fees"), 16),
    ]


def test_docx_is_placed_by_paragraph(tmp_path):
    path = write_docx(
        tmp_path / "a.docx",
        paragraph("Pay 1", "toc 1"),
        paragraph("Pay", "Heading 1"),
        paragraph("It comes with:"),
        paragraph("a pension", "List Bullet"),
        table(["Grade", "Pay in 2024"], ["Junior", "£30,000"]),
    )
    assert summary(read_quotes(path)) == [
        ("It comes with:\n• a pension", ("Pay",), 2),
        ("Grade: Junior; Pay in 2024: £30,000", ("Pay",), 5),
    ]


def test_pdf_has_headings_lists_and_tables_and_no_running_text(tmp_path):
    first = [
        (72, 700, "Drawing water", *BOLD),
        (72, 680, "The well is open to all who live in the vil-"),
        (72, 668, "lage. You will need:"),
        (80, 650, "-"),
        (98, 650, "a bucket"),
        (80, 638, "-"),
        (98, 638, "a rope"),
        (72, 620, "The cover must be put back on the"),
    ]
    second = [
        (72, 700, "well at night."),
        (72, 670, "Fees", *BOLD),
        *[(72, 650, "Visitor"), (200, 650, "Fee")],
        *[(72, 630, "Adult from"), (72, 618, "elsewhere"), (200, 630, "two pounds")],
        *[(72, 600, "Child"), (200, 600, "free")],
        (72, 570, "Paying", *BOLD),
        (72, 550, "pay  --fee 2", "Courier", 10),
    ]
    pages = [
        [(72, 760, "Parish council"), *page, (300, 40, f"Page {number} of 2")]
        for number, page in enumerate([first, second], 1)
    ]
    drawing = (
        "The well is open to all who live in the village. You will need:\n• a bucket\n• a rope\n"
        "The cover must be put back on the well at night."
    )
    assert summary(read_quotes(write_pdf(tmp_path / "a.pdf", pages))) == [
        (drawing, ("Drawing water",), 1),
        ("Visitor: Adult from elsewhere; Fee: two pounds", ("Fees",), 2),
        ("Visitor: Child; Fee: free", ("Fees",), 2),
        ("pay --fee 2", ("Paying",), 2),
    ]


def test_pdf_columns_are_read_in_turn_even_if_written_across(tmp_path):
    lines = {
        side: [
            f"{side} words that fill up line {number} of this column of text" for number in range(6)
        ]
        for side in ("left", "next")
    }
    page = [
        (x, 700 - 12 * number, lines[side][number])
        for number in range(6)
        for x, side in ((72, "left"), (300, "next"))
    ]
    (block,) = read_pdf(write_pdf(tmp_path / "a.pdf", [page]))
    assert block.text == " ".join(lines["left"] + lines["next"])


def test_a_pdfs_cells_may_wrap_and_be_centred(tmp_path):
    page = [
        *[(72, 700, "Who"), (150, 706, "Day"), (150, 694, "rate"), (176, 700, "Note")],
        *[(72, 676, "Adult from"), (72, 664, "elsewhere"), (150, 670, "£2")],
        *[(176, 682, "Paid at"), (176, 670, "the gate"), (176, 658, "in cash")],
    ]
    (quote,) = read_quotes(write_pdf(tmp_path / "a.pdf", [page]))
    assert quote.text == "Who: Adult from elsewhere; Day rate: £2; Note: Paid at the gate in cash"


def test_a_pdfs_table_of_contents_is_left_out(tmp_path):
    contents = [(72, 700 - 12 * page, f"Topic {'.' * 60} {page}") for page in range(2, 8)]
    path = write_pdf(tmp_path / "a.pdf", [contents, [(72, 700, "The well is deep.")]])
    assert summary(read_quotes(path)) == [("The well is deep.", (), 2)]


def test_long_text_is_quoted_in_whole_sentences_each_at_its_own_line(tmp_path):
    sentences = [
        f"Dr. Berg paid No. {n} about 3.5 pounds, e.g. Monday's fee." for n in range(1, 41)
    ]
    quotes = quotes_of(tmp_path, "a.md", "\n".join(sentences))
    for quote in quotes:
        count = quote.text.count("Berg")
        assert quote.text == " ".join(sentences[quote.line - 1 :][:count])
    for pair in zip(sentences, sentences[1:], strict=False):  # noqa: RUF007
        assert any(" ".join(pair) in quote.text for quote in quotes)


def test_each_part_of_a_long_list_keeps_its_lead_in(tmp_path):
    items = "".join(f"- tool number {number}\n" for number in range(60))
    quotes = quotes_of(tmp_path, "a.md", f"Never bring:\n\n{items}")
    assert len(quotes) > 2
    assert all(quote.text.startswith("Never bring:\n• tool") for quote in quotes)
    assert quotes[-1].text.endswith("number 59")


@given(
    st.lists(
        st.tuples(
            st.sampled_from(["heading", "paragraph", "item", "row", "code"]),
            st.integers(1, 200),
            st.sampled_from([" ", ". ", ", ", ":\n"]),
            st.integers(1, 3),
        ),
        max_size=8,
    )
)
def test_no_quote_is_too_long_and_no_word_is_lost(shapes):
    blocks = [
        Block(kind, "".join(f"W{number}x{word}{gap}" for word in range(size)).strip(), 1, level)
        for number, (kind, size, gap, level) in enumerate(shapes)
    ]
    quotes = list(cut_quotes(blocks, "a.md", is_paged=False))
    assert all(len(quote.text.split()) <= MAX_WORDS for quote in quotes)
    quoted = {word for quote in quotes for word in quote.text.split()}
    assert quoted >= {word for one in blocks if one.kind != "heading" for word in one.text.split()}


def test_real_documents_give_no_markup(shared):
    for path in sorted((shared / "data" / "documents" / "files").iterdir()):
        text = "\n".join(quote.text for quote in read_quotes(path))
        assert len(text) > 2000, path.name
        for markup in ("](", "</", "```", ".. code", "====", "View page source", "\ufffe"):
            assert markup not in text, path.name


def test_a_generated_manual_keeps_its_chapters_and_loses_its_links_to_others(tmp_path):
    page = """<div class="navheader">Prev</div><h1>Wells</h1><h2>Table of Contents</h2>
    <div class="toctree-wrapper"><ul><li class="toctree-l1"><a href="p.html">Pumps</a></ul></div>
    <div class="toctree-wrapper"><h2>Depth<a class="copiable-anchor">¶</a></h2>
    <p>Next: <a href="f.html">Fees</a>, Up: <a href="/">Top</a></p>
    <p>Next: lower the <a href="r.html">rope</a>.</p><h2>Drawing</h2><pre>
    draw</pre></div>
    <table><tr><th>Jump to: &nbsp; </th><td><a href="#index-B"><b>B</b></a></td></tr></table>"""
    assert summary(quotes_of(tmp_path, "a.html", page)) == [
        ("Next: lower the rope.", ("Wells", "Depth"), 5),
        ("    draw", ("Wells", "Drawing"), 6),
    ]


def test_myst_fences_prose_as_well_as_code(tmp_path):
    text = """\
(wells)=\x20
# Wells

````{tab} Linux
```
draw {% n %}
```

See {ref}`pumps` and `rope`.
````

# Plots

```{r}
plot(`a b`)
```
"""
    assert summary(quotes_of(tmp_path, "a.md", text)) == [
        ("Linux\ndraw {% n %}\nSee pumps and rope.", ("Wells",), 4),
        ("plot(`a b`)", ("Plots",), 15),
    ]


def test_rst_places_code_and_names_what_a_directive_describes(tmp_path):
    description = "It is set by :variable:`WELL_<name>_DEPTH`. " * 30
    text = f"""\
.. only:: html

   .. code-block:: sh

      draw

      pour

Settings
========

.. variable:: DEPTH

   {description}
"""
    code, *described = quotes_of(tmp_path, "a.rst", text)
    assert (code.text, code.line) == ("draw\npour", 5)
    assert len(described) > 1
    assert all(quote.text.startswith("DEPTH\nIt is set by WELL_<name>_D") for quote in described)


def test_each_part_of_a_long_row_says_what_it_is_about(tmp_path):
    uses = "It lifts water from the well. " * 20
    page = f"<table><tr><td>rope<td>It holds the bucket.<tr><td>pump<td>{uses}</table>"
    rope, first, *rest = [quote.text for quote in quotes_of(tmp_path, "a.html", page)]
    assert (rope, first) == ("rope; It holds the bucket.", "pump; It lifts water from the well.")
    assert set(rest) == {"pump\nIt lifts water from the well."}


def test_a_lead_in_is_never_run_into_text_that_it_does_not_lead(tmp_path):
    item = "Water is free to all. " * 30
    led = quotes_of(tmp_path, "a.md", f"The rules are:\n\n1. {item}")
    assert all(quote.text.startswith("The rules are:\n") for quote in led)
    resumed = quotes_of(tmp_path, "a.md", f"That was rule one.\n\n2. {item}")
    assert not any("rule one" in quote.text for quote in resumed[1:])
