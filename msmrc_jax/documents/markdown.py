"""Reads Markdown, by way of HTML that remembers its lines."""

import re

from markdown_it import MarkdownIt

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.html import read_html

_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])
_FRONT_MATTER = re.compile(r"(?ms)\A(---|\+\+\+) *\n(?=[\w-]+ ?[:=]).*?\n\1 *$")
_TITLE = re.compile(r"""^title ?[:=] *["']?(.*[^"'\s])""", re.MULTILINE)
# Fenced code runs to the end of the file if it is not closed.
_CODE = r"^[ >]*(?P<fence>`{3,}+|~{3,}+)[^`\n]*$(?s:.*?)(?:^[ >]*(?P=fence)[`~]*|\Z)|`[^`\n]*`"
# What site generators add outside code: template tags, attributes, call-outs, footnotes and roles.
_SITE_MARKUP = re.compile(
    rf"(?m)(?P<code>{_CODE})"
    r"|\{%.{0,300}?%\}|\{\{[<%].{0,300}?[>%]\}\}|(?<=\]\()\{\{.{0,300}?\}\}|\{[#:][^{}\n]*\}"
    r"|^ *(?::::|!!!).*|\[![A-Z]+\]|\[\^\w+\]:?|^\[TOC\] *$|\{[\w:-]+\}(?=`)|^\([\w -]+\)= *$"
)
# MyST fences prose as if it were code.
_PROSE_FENCE = re.compile(
    r"\{(?:note|tip|hint|important|caution|warning|attention|danger|seealso|admonition|dropdown"
    r"|tab(?:-set|-item)?)\} *(?P<title>.*)|\{(?:version\w+|deprecated)\}"
)


def read_markdown(text: str) -> list[Block]:
    titles = []
    if front_matter := _FRONT_MATTER.match(text):
        titles = [Block("heading", title, 1) for title in _TITLE.findall(front_matter[0])]
        text = "\n" * front_matter[0].count("\n") + text[front_matter.end() :]
    return titles + read_html(_html(text, 1), is_converted=True)


def _html(text: str, first_line: int) -> str:
    tokens = _MARKDOWN.parse(_SITE_MARKUP.sub(r"\g<code>", text))
    for token in tokens:
        if not token.map:
            continue
        line_number = first_line + token.map[0]
        if token.type == "fence" and (prose := _PROSE_FENCE.match(token.info)):
            token.type = "html_block"
            token.content = _html(f"{prose['title'] or ''}\n{token.content}", line_number)
        if token.type == "html_block":
            token.content = f'<hr data-line="{line_number}">{token.content}'
        token.attrSet("data-line", line_number + (token.type == "fence"))
    return _MARKDOWN.renderer.render(tokens, _MARKDOWN.options, {}).replace("<pre><code", "<pre")
