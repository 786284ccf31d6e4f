"""The text of PDF, Word and HTML files. Each reader imports its own library, for a fast start."""

import io
from collections.abc import Iterator
from typing import Any

from lcdata.errors import StepError
from lcdata.executors.document.messages import Content, Format, Options

_WORD = "{http://schemas.openxmlformats.org/wordprocessingml/2006/main}"
_WORD_CHARACTERS = {"tab": "\t", "br": "\n", "cr": "\n", "noBreakHyphen": "-"}
# Formatting, the old place of moved text, and the second copy of a text box.
_WORD_SKIPPED = {"pPr", "rPr", "del", "moveFrom", "Fallback"}


def paged(format: Format, pages: list[str], options: Options) -> Content:
    _check_page_count(len(pages), options)
    pages = [page.strip("\n").rstrip() for page in pages]
    return Content(format=format, text="\n\n".join(filter(None, pages)), pages=pages)


def _check_page_count(count: int, options: Options) -> None:
    if count > options.max_pages:
        raise StepError(f"the document has {count} pages, more than {options.max_pages} (max_pages)", "limit")


def read_pdf(data: bytes, options: Options) -> Content:
    import pypdfium2 as pdfium

    try:
        pdf = pdfium.PdfDocument(data)
    except pdfium.PdfiumError as error:
        if error.err_code in (pdfium.raw.FPDF_ERR_PASSWORD, pdfium.raw.FPDF_ERR_SECURITY):
            raise StepError("the PDF is locked with a password; send a copy without one", "input") from None
        raise
    _check_page_count(len(pdf), options)
    pages, scanned = [], []
    for number, page in enumerate(pdf, 1):
        # PDFium marks a hyphen at the end of a line with U+FFFE, and joins the lines.
        text = page.get_textpage().get_text_range().replace("\r\n", "\n").replace("\ufffe", "-")
        if not text.strip() and any(page.get_objects([pdfium.raw.FPDF_PAGEOBJ_IMAGE])):
            scanned.append(number)
        pages.append(text)
        page.close()
    content = paged("pdf", pages, options)
    if not content.text:
        cause = "is scanned: its pages are images, with no text" if scanned else "has no text"
        raise StepError(f"the PDF {cause}; run OCR on it first, such as with ocrmypdf", "input")
    content.scanned_pages = scanned
    return content


def read_word(data: bytes, options: Options) -> Content:
    import docx

    document = docx.Document(io.BytesIO(data))

    def margin(kind: str) -> str:
        links = [link for link in document.part.rels.values() if link.reltype.endswith(f"/{kind}")]
        parts: list[Any] = [link.target_part for link in links]
        texts = dict.fromkeys("".join(_word_text(part.element)) for part in parts)
        return "".join(text for text in texts if text.strip())

    body = "".join(_word_text(document.element.body))
    return paged("word", (margin("header") + body + margin("footer")).split("\f"), options)


def _word_text(parent: Any) -> Iterator[str]:
    """Walk the XML, since python-docx's text leaves out tracked insertions, form fields and text boxes."""
    for element in parent.iterchildren("{*}*"):
        tag = element.tag.rpartition("}")[2]
        if tag == "t":
            yield element.text or ""
        elif tag in _WORD_CHARACTERS:
            yield "\f" if element.get(f"{_WORD}type") == "page" else _WORD_CHARACTERS[tag]
        elif tag == "tr":
            cells = (" ".join("".join(_word_text(cell)).split()) for cell in element if _is_cell(cell))
            yield "\t".join(cells) + "\n"
        elif tag not in _WORD_SKIPPED:
            yield from _word_text(element)
            yield "\n" * (tag == "p")


def _is_cell(element: Any) -> bool:
    return element.tag in (f"{_WORD}tc", f"{_WORD}sdt")


def read_html(data: bytes, options: Options) -> Content:
    import trio
    from w3lib.encoding import html_to_unicode

    from lcdata.net.pages import text_of_page

    _, html = html_to_unicode(None, data)
    return paged("html", [trio.run(text_of_page, html)], options)
