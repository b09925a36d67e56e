"""Reads HTML's content, without its navigation. Three other formats are turned into HTML first."""

import re
from typing import Any

from bs4 import BeautifulSoup, NavigableString, Tag

from msmrc_jax.documents.blocks import Block, Kind, Row, table_blocks

_HEADINGS = ("h1", "h2", "h3", "h4", "h5", "h6")
_INLINE = re.compile(
    "a|abbr|b|bd[io]|big|cite|code|data|dfn|em|font|i|img|ins|kbd|label|mark|nobr|q|samp|small"
    "|span|strong|su[bp]|time|tt|u|var|wbr"
)
_UNREAD_TAG = re.compile("title|script|style|noscript|template|svg|nav|button|select|dialog|del|s")
_UNREAD_ROLE = re.compile("navigation|banner|contentinfo|search|menu(bar)?|complementary|dialog")
# A whole class or id. `has-sidebar` may be on the content itself.
_UNREAD_NAME = re.compile(
    r"(site-|page-|main-|top-?)?(nav(bar|igation|header|footer)?|menu|sidebar|footer)"
    r"|breadcrumbs?|pagination|toc|toctree-l1|skip-?link|linenos?|mw-editsection|sr-only"
    r"|headerlink|hash-link|copiable-(anchor|link)|index-cp|indextable"
    r"|cookie-(banner|notice|consent)|footnote-(ref(erence)?|backref)|(foot|end)note-ref-\d+"
)
# What stands before a link to another page, or before an index's letters.
_PAGER = re.compile(r"\s*(Next|Previous|Up|Jump to):\s+")
_HIDDEN_STYLE = re.compile(r"display:\s*none")
# HTML lets these end tags be left out, which Python's parser does not know.
_ENDED_BY = {
    **dict.fromkeys(("p", "div", "ul", "ol", "dl", "pre", "table", *_HEADINGS), ("p",)),
    **dict.fromkeys(("li", "dt", "dd"), ("p", "li", "dt", "dd")),
    **dict.fromkeys(("td", "th"), ("p", "td", "th")),
    "tr": ("p", "td", "th", "tr"),
}
_MAX_SPAN = 50


class _Soup(BeautifulSoup):
    def handle_starttag(self, name: str, *arguments: Any, **keywords: Any) -> Tag | None:
        self.endData()
        while self.tagStack[-1].name in _ENDED_BY.get(name, ()):
            self.popTag()
        return super().handle_starttag(name, *arguments, **keywords)


def read_html(text: str, is_converted: bool = False) -> list[Block]:
    """HTML that was converted from another format has that file's lines in `data-line`."""
    soup = _Soup(f"<html>{text}", "html.parser")
    for tag in soup.find_all() if is_converted else ():
        tag.sourceline = _number(tag, "data-line", default=0)
    title = [Block("heading", soup.title.get_text(), 1)] if soup.title else []
    return title + _Walker(1).read(soup.find("main") or soup.find(role="main") or soup)


class _Walker:
    """Gathers inline text until a tag ends its block."""

    def __init__(self, line: int) -> None:
        self._line = line
        self._blocks: list[Block] = []
        self._pieces: list[str] = []
        self._has_heading = False
        self._marker = ""  # The bullet or number that the next text starts with.

    def read(self, root: Tag) -> list[Block]:
        self._walk(root, 0)
        self._end_block(0)
        return self._blocks

    def _walk(self, parent: Tag, depth: int) -> None:
        """`depth` counts the list items around `parent`."""
        number = _number(parent, "start", default=1)
        for node in parent.children:
            if type(node) is NavigableString:  # Comments are of a subclass.
                self._pieces.append(node)
            elif not isinstance(node, Tag) or _is_unread(node):
                continue
            elif node.name == "br":
                self._pieces.append(" ")
            elif _INLINE.fullmatch(node.name):
                if node.name == "sup" and node.get_text().isdecimal():
                    self._pieces.append("^")  # Or 10² would be 102.
                self._walk(node, depth)
            else:
                self._end_block(depth)
                self._line = node.sourceline or self._line
                if node.name == "li":
                    self._marker = f"{number}. " if parent.name == "ol" else "• "
                    number += 1
                self._add_element(node, depth + (node.name in ("li", "dd")))

    def _add_element(self, tag: Tag, depth: int) -> None:
        if tag.name in _HEADINGS:
            self._has_heading = True
            self._blocks.append(Block("heading", self._text(tag), self._line, int(tag.name[1])))
        elif tag.name == "pre":
            self._blocks.append(Block("code", tag.get_text().rstrip("\n"), self._line))
        elif tag.name == "dt":
            self._blocks.append(Block("paragraph", self._text(tag).rstrip(":") + ":", self._line))
        elif tag.name == "table" and not tag.find(["table", "h1", "h2"]) and tag.find("tr"):
            self._add_table(tag)
        elif not self._is_contents(tag):
            self._walk(tag, depth)
            self._end_block(depth)

    def _end_block(self, depth: int) -> None:
        gathered = "".join(self._pieces)
        self._pieces.clear()
        if text := gathered.strip():
            kind: Kind = "item" if depth else "paragraph"
            line = self._line + gathered[: gathered.index(text[0])].count("\n")
            self._blocks.append(Block(kind, self._marker + text, line, depth))
            self._marker = ""
        self._line += gathered.count("\n")

    def _is_contents(self, tag: Tag) -> bool:
        """Whether this is a bare list of links: within the page, or above its first heading."""
        if tag.name not in ("ul", "ol") or (self._blocks and self._blocks[-1].text.endswith(":")):
            return False
        links = (text.find_parent("a") for text in tag.strings if text.strip())
        prefix = "#" if self._has_heading else ""
        return all(link and str(link.get("href")).startswith(prefix) for link in links)

    def _add_table(self, table: Tag) -> None:
        """A cell that spans rows or columns is repeated in each."""
        if table.caption:
            self._blocks.append(Block("paragraph", self._text(table.caption), self._line))
        tags = [tag for tag in table.find_all("tr") if not _is_unread(tag)]
        grid: list[dict[int, str]] = [{} for _ in tags]
        rows: list[Row] = []
        has_header = None
        for number, (tag, filled) in enumerate(zip(tags, grid, strict=True)):
            cells = [cell for cell in tag.find_all(recursive=False) if not _is_unread(cell)]
            column = 0
            for cell in cells:
                while column in filled:
                    column += 1
                columns = range(column, column + _span(cell, "colspan"))
                spanned = dict.fromkeys(columns, self._text(cell))
                for row in grid[number : number + _span(cell, "rowspan")]:
                    row.update(spanned)
            texts = [filled.get(index, "") for index in range(max(filled, default=0) + 1)]
            is_header = all(cell.name == "th" or not cell.get_text().strip() for cell in cells)
            if number == 0 and tag.th:
                has_header = is_header
            elif is_header and has_header and len(rows) == 1:  # The header has several rows.
                pairs = zip(rows.pop().cells, texts, strict=False)
                texts = [" ".join(dict.fromkeys(pair)).strip() for pair in pairs]
            rows.append(Row(texts, tag.sourceline or self._line))
        self._blocks += table_blocks(rows, has_header) if rows else []

    def _text(self, tag: Tag) -> str:
        blocks = _Walker(self._line).read(tag)
        return " ".join(word for block in blocks for word in block.text.split())


def _is_unread(tag: Tag) -> bool:
    if tag.name in ("header", "footer", "aside") and not tag.find_parent(
        ["main", "article", "section"]
    ):
        return not tag.h1
    attributes: dict[str, Any] = tag.attrs
    # A section's id is made from its heading, which may well be "Navigation".
    names = [*attributes.get("class", ())]
    if tag.name in ("div", "ul", "a") and "section" not in names:
        names.append(attributes.get("id", ""))
    return bool(
        _UNREAD_TAG.fullmatch(tag.name)
        or _UNREAD_ROLE.fullmatch(attributes.get("role", ""))
        or (any(map(_UNREAD_NAME.fullmatch, names)) and not tag.h1)
        or (tag.name in ("p", "tr") and _PAGER.fullmatch(str(next(tag.strings, ""))) and tag.a)
        or attributes.get("hidden") in ("", "hidden")
        or _HIDDEN_STYLE.search(attributes.get("style", ""))
    )


def _span(cell: Tag, name: str) -> int:
    return min(_number(cell, name, default=1) or 1, _MAX_SPAN)


def _number(tag: Tag, attribute: str, default: int) -> int:
    value = str(tag.get(attribute))[:9]
    return int(value) if value.isdecimal() else default
