"""Cuts a document's blocks into quotes: short passages that make sense on their own."""

import dataclasses
import itertools
import math
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from msmrc_jax.documents.blocks import Block

MAX_WORDS = 80
# For scripts without spaces, and for long strings, so many characters count as a word.
_WORD_CHARACTERS = 10
_MAX_LEAD_WORDS = 35
_MAX_HEADING_CHARACTERS = 200

_SENTENCE_END = re.compile(r"""[.!?]["'”’)\]]*\s+(?=[^\sa-z])|[。！？]\s*""")
# A full stop that ends no sentence: after an initial, an abbreviation or an item's number.
_ABBREVIATION = re.compile(
    r"(?:(?:^|[\s(.])(?:[A-Za-z]|Mrs?|Ms|Dr|Prof|St|No|Fig|Inc|Rev|Sec|vs|cf|al|approx)"
    r"|^(?:Step )?[\d.]+)$"
)
_CONTENTS = re.compile("(table of )?contents", re.IGNORECASE)
_LATER_ITEM = re.compile(r"(?!1\.)\d+\. ")
_CLAUSE_END = re.compile(r"(?<=[,;:])\s+")
_PIECE = re.compile(r"\S.{0,158}(?!\S)|\S{159}")  # Too few characters for too many words.


@dataclasses.dataclass(frozen=True)
class Quote:
    """Whole sentences, a short list, a row with its header, or a command, and where it starts."""

    text: str
    file: str
    headings: tuple[str, ...]
    line: int | None = None
    page: int | None = None

    def to_dict(self) -> dict[str, Any]:
        place = {"line": self.line} if self.page is None else {"page": self.page}
        return {"text": self.text, "file": self.file, **place, "headings": list(self.headings)}

    def to_passage(self) -> dict[str, Any]:
        """What a model reads: the text, after the headings that say what it is about."""
        return self.to_dict() | {"text": f"{_context(self.file, self.headings)}: {self.text}"}


def _context(file: str, headings: Sequence[str]) -> str:
    """The file's name in words, its title, and the two nearest headings, without repeats."""
    name = re.sub(r"[\W_]+", " ", re.split(r"[/\\]", file)[-1].rpartition(".")[0])
    said = ""
    for part in [name, *headings[:1], *headings[-2:]]:
        if part.lower() not in said.lower():
            said = part if said.lower() in part.lower() else f"{said} > {part}"
    return said


class _Unit(NamedTuple):
    """Text that no quote divides."""

    text: str
    size: int
    place: int
    gap: str  # What stands between it and the unit before.
    lead: "_Unit | None" = None  # What must come before it, as a list's lead-in does.
    is_row: bool = False


def cut_quotes(blocks: Iterable[Block], file: str, is_paged: bool) -> Iterator[Quote]:
    for headings, section in _sections(blocks):
        for units in _packed(_units(section, "\f" if is_paged else "\n")):
            lead = units[0].lead
            text = (f"{lead.text}\n" if lead else "") + _joined(units).text
            place = {"page" if is_paged else "line": units[0].place}
            yield Quote(text, file, headings, **place)


def _sections(blocks: Iterable[Block]) -> Iterator[tuple[tuple[str, ...], list[Block]]]:
    """Each run of blocks, with the headings that it stands under."""
    above: list[Block] = []
    section: list[Block] = []
    for block in itertools.chain(blocks, [Block("heading", "end", 0, level=-1)]):
        if not block.text.strip():
            continue
        if block.kind != "heading":
            section.append(block)
            continue
        is_empty = not section and above and above[-1].level >= max(block.level, 1)
        if is_empty and not _CONTENTS.fullmatch(above[-1].text):
            section = [above.pop()._replace(kind="paragraph")]  # It heads nothing, so it is text.
        titles = (" ".join(one.text[:_MAX_HEADING_CHARACTERS].split()) for one in above)
        yield tuple(dict.fromkeys(titles)), section
        above = [*(heading for heading in above if heading.level < block.level), block]
        section = []


def _units(section: Iterable[Block], place_break: str) -> list[_Unit]:
    units: list[_Unit] = []
    last_sentences: list[_Unit] = []
    for kind, grouped in itertools.groupby(section, key=lambda block: block.kind):
        blocks = list(grouped)
        parts = [list(_split(block, place_break)) for block in blocks]
        if kind == "paragraph":
            units += itertools.chain(*parts)
            last_sentences = list(itertools.chain(*parts[-2:]))
            continue
        resumes = kind == "item" and _LATER_ITEM.match(blocks[0].text)  # No sentence led to it.
        lead = None if resumes else _lead(last_sentences, is_table=kind == "row")
        whole = _joined([*filter(None, [lead]), *itertools.chain(*parts)])
        if kind != "row" and whole.size <= MAX_WORDS:
            units[len(units) - bool(lead) :] = [whole._replace(lead=lead and units[-1].lead)]
        else:
            units += _with_leads(blocks, parts, lead)
        last_sentences = units[-1:] if kind == "item" and units[-1].text.endswith(":") else []
    return units


def _lead(sentences: Sequence[_Unit], is_table: bool) -> _Unit | None:
    """The sentence that leads to a list or a command. A table may take up to three."""
    counts = (3, 2, 1) if is_table else (1,)
    choices = [_joined(sentences[-count:]) for count in counts if sentences]
    return next((lead for lead in choices if lead.size <= _MAX_LEAD_WORDS), None)


def _with_leads(
    blocks: Sequence[Block], parts: Sequence[list[_Unit]], lead: _Unit | None
) -> Iterator[_Unit]:
    """The parts of a long list, table or listing. An item that ends in a colon leads its own."""
    leads = [(-math.inf, lead)]
    for block, units in zip(blocks, parts, strict=True):
        leads = [(level, lead) for level, lead in leads if level < block.level]
        lead = leads[-1][1]
        whole = _joined(units)
        if block.kind == "row" and whole.size > MAX_WORDS:  # Its first cell says what it is about.
            key = units[0].text.partition("; ")[0]
            lead = _lead([units[0]._replace(text=key, size=_size(key))], is_table=False)
            yield units.pop(0)._replace(is_row=True)
        room = MAX_WORDS - (lead.size if lead else 0)
        is_whole = whole.size <= (room if block.kind == "item" else MAX_WORDS)
        for unit in [whole] if is_whole else units:
            own_lead = lead if unit.size <= room else None
            yield unit._replace(lead=own_lead, is_row=block.kind == "row")
        if block.kind == "item" and whole.text.endswith(":"):
            leads.append((block.level, _lead(units, is_table=False)))


def _split(block: Block, place_break: str) -> Iterator[_Unit]:
    """A block's sentences, or the commands of its code. One too long to quote is cut."""
    is_code = block.kind == "code"
    ends = _line_ends(block.text) if is_code else _sentence_ends(block.text)
    place = block.place
    gap = "\n"
    for start, end in itertools.pairwise([0, *ends, len(block.text)]):
        source = block.text[start:end]
        text = source.rstrip().replace("\f", "\n") if is_code else " ".join(source.split())
        size = _size(text)
        if size > MAX_WORDS:
            yield from (_Unit(piece, _size(piece), place, " ") for piece in _cut(text))
        elif text:
            yield _Unit(text, size, place, gap)
        place += source.count(place_break)
        gap = "\n" if is_code else " "


def sentences_around(text: str, start: int, end: int) -> str:
    """Widens some characters of a quote to whole sentences."""
    edges = [0, *_sentence_ends(text), *_line_ends(text), len(text)]
    first = max(edge for edge in edges if edge <= start)
    return text[first : min(edge for edge in edges if edge >= end)].strip()


def _line_ends(text: str) -> Iterator[int]:
    return (end.end() for end in re.finditer(r"(?<!\\)\n", text))  # A backslash continues a line.


def _sentence_ends(text: str) -> Iterator[int]:
    for end in _SENTENCE_END.finditer(text):
        if not _ABBREVIATION.search(text, max(end.start() - 10, 0), end.start()):
            yield end.end()


def _cut(sentence: str) -> Iterator[str]:
    """Its clauses. Any that is still too long is wrapped so that each piece fits."""
    for clause in _CLAUSE_END.split(sentence):
        yield from ([clause] if _size(clause) <= MAX_WORDS else _PIECE.findall(clause))


def _packed(units: Sequence[_Unit]) -> Iterator[Sequence[_Unit]]:
    """Fills each quote. The next starts halfway through it, so that neighbours meet in one."""
    start = 0
    covered = 0
    while covered < len(units):
        first = units[start]
        room = MAX_WORDS - first.size - (first.lead.size if first.lead else 0)
        stop = start + 1
        while stop < len(units) and not first.is_row:
            room -= units[stop].size
            if room < 0 or units[stop].is_row:
                break
            stop += 1
        if stop > covered:
            yield units[start:stop]
            covered = stop
        start = max((start + stop + 1) // 2, start + 1)


def _joined(units: Sequence[_Unit]) -> _Unit:
    text = units[0].text + "".join([unit.gap + unit.text for unit in units[1:]])
    return units[0]._replace(text=text, size=sum([unit.size for unit in units]))


def _size(text: str) -> int:
    return max(len(text.split()), len(text) // _WORD_CHARACTERS)
