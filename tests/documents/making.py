"""Writes small documents for tests. All their text is model-written."""

import zipfile

from msmrc_jax.documents.files import read_quotes

_WORD = "http://schemas.openxmlformats.org/wordprocessingml/2006/main"


def quotes_of(folder, name, text):
    (folder / name).write_text(text, encoding="utf-8")
    return read_quotes(folder / name)


def summary(quotes):
    return [(quote.text, quote.headings, quote.page or quote.line) for quote in quotes]


def write_pdf(path, pages, **options):
    """A page is a list of `(x, y, text)`, with a font and a size after them if need be."""
    from reportlab.pdfgen.canvas import Canvas

    canvas = Canvas(str(path), pagesize=(612, 792), **options)
    for page in pages:
        for x, y, text, *font in page:
            canvas.setFont(*(font or ("Helvetica", 10)))
            canvas.drawString(x, y, text)
        canvas.showPage()
    canvas.save()
    return path


def paragraph(text, style="Normal"):
    return f'<w:p><w:pPr><w:pStyle w:val="{style}"/></w:pPr><w:r><w:t>{text}</w:t></w:r></w:p>'


def table(*rows):
    cells = ("".join(f"<w:tc>{paragraph(cell)}</w:tc>" for cell in row) for row in rows)
    return "<w:tbl>" + "".join(f"<w:tr>{row}</w:tr>" for row in cells) + "</w:tbl>"


def write_docx(path, *parts):
    styles = "".join(
        f'<w:style w:type="paragraph" w:styleId="{name}"><w:name w:val="{name}"/></w:style>'
        for name in ("Heading 1", "toc 1", "List Bullet")
    )
    body = f'<w:document xmlns:w="{_WORD}"><w:body>{"".join(parts)}</w:body></w:document>'
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("word/document.xml", body)
        archive.writestr("word/styles.xml", f'<w:styles xmlns:w="{_WORD}">{styles}</w:styles>')
    return path
