"""What indexing costs, beside the libraries' own text extraction.

    python benchmarks/indexing.py [--kind pdf] [--pages 10000] [--rounds 3]

It writes made-up documents of 20 pages, each with a heading, 400 words, a list and a table. Every
timing is a new process's, without its imports, and the rounds interleave the sides.
"""

import argparse
import concurrent.futures
import itertools
import multiprocessing
import os
import random
import resource
import statistics
import string
import tempfile
import textwrap
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import pypdfium2
from bs4 import BeautifulSoup
from markdown_it import MarkdownIt

from msmrc_jax import Documents

PAGES_PER_FILE = 20
MARKDOWN = MarkdownIt("commonmark").enable("table")


class Page(NamedTuple):
    heading: str
    paragraphs: list[str]
    items: list[str]
    rows: list[list[str]]


def made_up_pages() -> Iterator[Page]:
    """Its 50,000 words follow Zipf's law."""
    rng = random.Random(0)
    sizes = (rng.randint(2, 4 if rank < 100 else 10) for rank in range(50_000))
    words = ["".join(rng.choices(string.ascii_lowercase, k=size)) for size in sizes]
    weights = list(itertools.accumulate(1 / rank for rank in range(1, len(words) + 1)))

    def phrase(count: int) -> str:
        return " ".join(rng.choices(words, cum_weights=weights, k=count)).capitalize()

    while True:
        paragraphs = [" ".join(f"{phrase(20)}." for _ in range(4)) for _ in range(5)]
        rows = [[phrase(1) for _ in range(3)] for _ in range(3)]
        yield Page(phrase(3), paragraphs, [phrase(6) for _ in range(3)], rows)


def write_pdf(path: Path, pages: list[Page]) -> None:
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(path))
    for page in pages:
        canvas.setFont("Helvetica-Bold", 14)
        canvas.drawString(72, 780, page.heading)
        canvas.setFont("Helvetica", 10)
        lines = [[line] for text in page.paragraphs for line in (*textwrap.wrap(text, 90), "")]
        lines += [[f"- {item}"] for item in page.items] + [[""], *page.rows]
        for number, cells in enumerate(lines):
            for column, cell in enumerate(cells):
                canvas.drawString(72 + 120 * column, 756 - 12 * number, cell)
        canvas.showPage()
    canvas.save()


def as_markdown(page: Page) -> str:
    items = "\n".join(f"- {item}" for item in page.items)
    rows = [" | ".join(row) for row in page.rows]
    table = "\n".join([rows[0], "---|---|---", *rows[1:]])
    return "\n\n".join([f"## {page.heading}", *page.paragraphs, items, table, ""])


def write_folder(folder: Path, kind: str, count: int) -> None:
    folder.mkdir()
    source = made_up_pages()
    for number in range(max(count // PAGES_PER_FILE, 1)):
        path = folder / f"{number}.{kind}"
        pages = list(itertools.islice(source, PAGES_PER_FILE))
        if kind == "pdf":
            write_pdf(path, pages)
        else:
            text = "".join(map(as_markdown, pages))
            path.write_text(MARKDOWN.render(text) if kind == "html" else text)


def extract(folder: Path) -> None:
    for path in folder.iterdir():
        if path.suffix == ".pdf":
            with pypdfium2.PdfDocument(path) as document:
                for page in document:
                    page.get_textpage().get_text_range()
                    page.close()
        else:
            text = path.read_text()
            page = MARKDOWN.render(text) if path.suffix == ".md" else text
            BeautifulSoup(page, "html.parser").get_text()


def index(folder: Path) -> None:
    Documents.open(folder).search("a first question")


def timed(work: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    """The processor's seconds, which a busy machine moves least, and the peak megabytes."""
    start = time.process_time()
    work(folder)
    return time.process_time() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3


def in_new_process(work: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, work, folder).result()


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("--kind", choices=("pdf", "md", "html"), default="pdf")
    flags.add_argument("--pages", type=int, default=10_000)
    flags.add_argument("--rounds", type=int, default=3)
    args = flags.parse_args()
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        whole = Path(scratch, "whole")
        tenth = Path(scratch, "tenth")
        write_folder(whole, args.kind, args.pages)
        write_folder(tenth, args.kind, args.pages // 10)
        for number in range(args.rounds):
            os.environ["MSMRC_CACHE_DIR"] = f"{scratch}/cache{number}"
            extraction, _ = in_new_process(extract, whole)
            first, megabytes = in_new_process(index, whole)
            second, _ = in_new_process(index, whole)
            smaller, _ = in_new_process(index, tenth)
            rounds.append([first, megabytes, first / extraction, first / second, first / smaller])
    rows = [
        ("Indexing, in seconds", "none"),
        ("Peak memory, in MB", "under 1,000"),
        ("Indexing over extraction", "at most 2"),
        ("A first start over a second", "at least 50"),
        ("Ten times the documents over one", "at most 12"),
    ]
    for (name, target), values in zip(rows, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {statistics.median(values):.2f} | {target} |")


if __name__ == "__main__":
    main()
