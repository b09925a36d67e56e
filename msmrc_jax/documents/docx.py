"""Reads DOCX, by way of HTML."""

import re
import zipfile
from pathlib import Path

import mammoth

from msmrc_jax.documents.blocks import Block
from msmrc_jax.documents.html import read_html
from msmrc_jax.errors import InputError

MAX_UNZIPPED_BYTES = 100_000_000
_BLOCK_START = re.compile(r"(?<!<t[dh]>)(?=<(p|h\d|li|tr|pre)>)")
_DOCX_STYLES = r"""
p[style-name='Title'] => h1:fresh
p[style-name^='toc'] => !
p[style-name='Source Code'] => pre:separator('\n')
p[style-name^='List Bullet'] => ul > li:fresh
p[style-name^='List Number'] => ol > li:fresh
"""


def read_docx(path: Path) -> list[Block]:
    """A DOCX has neither lines nor pages, so each paragraph or table row counts as a line."""
    with path.open("rb") as file, zipfile.ZipFile(file) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNZIPPED_BYTES:
            raise InputError(f"unzipped, it is over the limit of {MAX_UNZIPPED_BYTES:,} bytes")
        page = mammoth.convert_to_html(file, style_map=_DOCX_STYLES, convert_image=lambda _: [])
    return read_html(_BLOCK_START.sub("\n", page.value).replace("\n", "", 1))
