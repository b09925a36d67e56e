"""Reads reStructuredText, by way of HTML that remembers its lines."""

import html
import re

import docutils.core
from docutils import nodes

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.html import read_html

_DIRECTIVE = re.compile(r"^( *)\.\. ([\w:-]+)::(.*)((?:\n\1[ \t]+:[\w-]+:.*)*)", re.MULTILINE)
_UNREAD_DIRECTIVE = re.compile(
    r"toctree|contents|index|raw|meta|image|math|highlight|(literal)?include|auto\w+|\w*module"
)
_ROLE = re.compile(r"(?::[\w:-]+:)?`[~!]?([^`]*?)(?:\s<[^`<]*>)?`_*")
_RST_TAGS = {
    "bullet_list": "ul",
    "enumerated_list": "ol",
    "list_item": "li",
    "table": "table",
    "row": "tr",
    "entry": "td",
    **dict.fromkeys(("literal_block", "doctest_block"), "pre"),
    **dict.fromkeys(("term", "field_name", "option_group"), "dt"),
    **dict.fromkeys(("definition", "field_body", "description", "block_quote"), "dd"),
    "option_string": "span",
    "superscript": "sup",
}
_RST_SETTINGS = {
    "file_insertion_enabled": False,  # A document must not read another file, or a URL.
    "raw_enabled": False,
    "_disable_config": True,
    "report_level": 5,
    "halt_level": 5,
    "doctitle_xform": False,
    "syntax_highlight": "none",
    "line_length_limit": 1_000_000,
}


def read_rst(text: str) -> list[Block]:
    source = _DIRECTIVE.sub(_without_sphinx, text)
    tree = docutils.core.publish_doctree(source, settings_overrides=_RST_SETTINGS)
    return read_html(_rst_html(tree, 0), is_converted=True)


def _without_sphinx(directive: re.Match[str]) -> str:
    """Rewrites a directive, in as many lines, since docutils drops any that it does not know."""
    indent, name, argument, options = directive.groups()
    if name.endswith("table") or name == "figure":
        return directive[0]
    if _UNREAD_DIRECTIVE.fullmatch(name):
        start = ".. unread"
    elif name in ("code", "code-block", "sourcecode"):
        start = "::"  # docutils would place `code` at its last line.
    elif name.startswith(("version", "deprecated")):
        start = f"{name.removeprefix('version').capitalize()} in version{argument}"
    else:
        start = argument.strip() if argument.strip() and name != "only" else ".. container::"
    return indent + start + "\n" * options.count("\n")


def _rst_html(node: nodes.Node, depth: int) -> str:
    """`depth` counts the sections around the node."""
    if isinstance(node, nodes.problematic):  # Such as a role of Sphinx's.
        return html.escape(_ROLE.sub(lambda role: role[1].rstrip(), node.astext()).strip("|_"))
    if isinstance(node, nodes.Invisible | nodes.system_message | nodes.footnote_reference):
        return ""
    if not isinstance(node, nodes.Element):
        return html.escape(node.astext())
    tag = _RST_TAGS.get(str(node.tagname), "span" if isinstance(node, nodes.Inline) else "div")
    if isinstance(node, nodes.title):
        tag = f"h{min(depth, 6)}" if isinstance(node.parent, nodes.section) else "caption"
    elif isinstance(node, nodes.entry) and isinstance(node.parent.parent, nodes.thead):
        tag = "th"
    line = next((inner.line for inner in node.findall(nodes.TextElement) if inner.line), None)
    spans = f'colspan="{node.get("morecols", 0) + 1}" rowspan="{node.get("morerows", 0) + 1}"'
    depth += isinstance(node, nodes.section)
    content = "".join(_rst_html(child, depth) for child in node.children)
    return f'<{tag} data-line="{line}" {spans}>{content}</{tag}>'
