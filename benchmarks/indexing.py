"""What indexing costs, beside the libraries' own text extraction.

    python benchmarks/indexing.py [--kind pdf | --copy PDF ...] [--pages 10000] [--rounds 3]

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
import shutil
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


def copy_folder(folder: Path, files: list[Path], count: int) -> None:
    folder.mkdir()
    pages = sum(len(pypdfium2.PdfDocument(file)) for file in files)
    for number, file in enumerate(files * max(round(count / pages), 1)):
        shutil.copyfile(file, folder / f"{number}.pdf")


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


class Cost(NamedTuple):
    seconds: float
    processor_seconds: float  # Of all its processes.
    megabytes: float  # As if every worker were at the highest peak of any, all at once.


def timed(work: Callable[[Path], None], folder: Path) -> Cost:
    start = time.perf_counter()
    processor_start = time.process_time()
    work(folder)
    seconds = time.perf_counter() - start
    own = resource.getrusage(resource.RUSAGE_SELF)
    workers = resource.getrusage(resource.RUSAGE_CHILDREN)
    processor_seconds = time.process_time() - processor_start + workers.ru_utime + workers.ru_stime
    return Cost(seconds, processor_seconds, (own.ru_maxrss + 4 * workers.ru_maxrss) / 1e3)


def in_new_process(work: Callable[[Path], None], folder: Path) -> Cost:
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(timed, work, folder).result()


def one_round(whole: Path, tenth: Path) -> dict[tuple[str, str], float]:
    """Each figure, by its name and its target."""
    extraction = in_new_process(extract, whole)
    first = in_new_process(index, whole)
    second = in_new_process(index, whole)
    smaller = in_new_process(index, tenth)
    work = first.processor_seconds
    return {
        ("Indexing, in seconds", "none"): first.seconds,
        ("Peak memory, in MB", "under 1,000"): first.megabytes,
        ("Time over extraction's", "at most 2"): first.seconds / extraction.seconds,
        ("Processor time over extraction's", "none"): work / extraction.processor_seconds,
        ("A first start over a second", "at least 50"): first.seconds / second.seconds,
        ("Processor time over a tenth's", "at most 12"): work / smaller.processor_seconds,
    }


def main() -> None:
    flags = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    flags.add_argument("--kind", choices=("pdf", "md", "html"), default="pdf")
    flags.add_argument("--copy", nargs="+", type=Path, help="repeat these PDFs, and make none up")
    flags.add_argument("--pages", type=int, default=10_000)
    flags.add_argument("--rounds", type=int, default=3)
    args = flags.parse_args()
    rounds = []
    with tempfile.TemporaryDirectory() as scratch:
        folders = {Path(scratch, "whole"): args.pages, Path(scratch, "tenth"): args.pages // 10}
        for folder, pages in folders.items():
            if args.copy:
                copy_folder(folder, args.copy, pages)
            else:
                write_folder(folder, args.kind, pages)
        for number in range(args.rounds):
            os.environ["MSMRC_CACHE_DIR"] = f"{scratch}/cache{number}"
            rounds.append(one_round(*folders))
    for name, target in rounds[0]:
        median = statistics.median(figures[name, target] for figures in rounds)
        print(f"| {name} | {median:.2f} | {target} |")


if __name__ == "__main__":
    main()
