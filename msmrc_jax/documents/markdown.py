"""Reads Markdown, by way of HTML that remembers its lines."""

import re

from markdown_it import MarkdownIt

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.html import read_html

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(
    r"\A(---|\+\+\+) *\n(?=[\w-]+ ?[:=]).*?\n\1 *$", re.DOTALL | re.MULTILINE
)
_TITLE = re.compile(r"""^title ?[:=] *["']?(.*[^"'\s])""", re.MULTILINE)
# What site generators add to Markdown: template tags, attributes, call-outs and footnote marks.
_SITE_MARKUP = re.compile(
    r"(?P<code>`[^`\n]*`)|\{%.{0,300}?%\}|\{\{[<%].{0,300}?[>%]\}\}|\{[#:][^{}\n]*\}"
    r"|^ *(?::::|!!!).*|\[![A-Z]+\]|\[\^\w+\]:?|^\[TOC\]$|(?<=\]\()\{\{.{0,300}?\}\}"
)
_FENCE = re.compile(r"[ >]*(```|~~~)[^`]*$")


def read_markdown(text: str) -> list[Block]:
    titles = []
    if front_matter := _FRONT_MATTER.match(text):
        titles = [Block("heading", title, 1) for title in _TITLE.findall(front_matter[0])]
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    lines = []
    is_code = False
    for line in text.split("\n"):
        is_code ^= bool(_FENCE.match(line))
        lines.append(line if is_code else _SITE_MARKUP.sub(r"\g<code>", line))
    tokens = _MARKDOWN.parse("\n".join(lines))
    for token in tokens:
        if token.map and token.type == "html_block":
            token.content = f'<hr data-line="{token.map[0] + 1}">{token.content}'
        elif token.map:
            token.attrSet("data-line", token.map[0] + 1 + (token.type == "fence"))
    page = _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {})
    return titles + read_html(page.replace("<pre><code", "<pre"), is_converted=True)
