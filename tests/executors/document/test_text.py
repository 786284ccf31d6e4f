import io
import zipfile

import docx
import pytest
from docx.oxml import parse_xml
from docx.oxml.ns import nsdecls

from tests.documents import excel, pdf, saved, word

COMPOUND_FILE = b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + bytes(504)


def archive(name, size):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as opened:
        opened.writestr(name, bytes(size))
    return file.getvalue()


def test_a_pdf_keeps_its_pages_and_names_the_scanned_ones(read):
    content = read(pdf("Invoice 7\nTotal: 12.50", None, "", "Thanks"))
    assert content.pages == ["Invoice 7\nTotal: 12.50", "", "", "Thanks"]
    assert (content.text, content.scanned_pages) == ("Invoice 7\nTotal: 12.50\n\nThanks", [2])


def test_word_gives_what_a_reader_sees_in_order(read):
    document = docx.Document()
    document.sections[0].header.paragraphs[0].text = "Müller GmbH"
    document.sections[0].footer.paragraphs[0].text = "IBAN DE02"
    paragraph = document.add_paragraph("Total:\t")
    paragraph.paragraph_format.tab_stops.add_tab_stop(914400)
    for change in (
        "<w:del {}><w:r><w:delText>10</w:delText></w:r></w:del>",
        "<w:ins {}><w:r><w:t>12</w:t></w:r></w:ins>",
    ):
        document.element.body[0].append(parse_xml(change.format(nsdecls("w"))))
    for cell, text in zip(document.add_table(1, 2).rows[0].cells, ("Bolts\nM8", "12"), strict=True):
        cell.text = text
    document.add_page_break()
    document.add_paragraph("Terms")
    assert read(saved(document)).pages == ["Müller GmbH\nTotal:\t12\nBolts M8\t12", "Terms\nIBAN DE02"]


@pytest.mark.parametrize(
    ("content", "format", "pages"),
    [
        (b'<!DOCTYPE html><meta charset="latin1"><script>x</script><p>caf\xe9<p>b', "html", ["café\nb"]),
        ("<p>café</p>", "html", ["café"]),
        ("<p>café</p>".encode("utf-16"), "html", ["café"]),
        ("\ufeffone\r\ntwo\fé", "text", ["one\ntwo", "é"]),
        ("Dear all,\n\nThe rent, as agreed, is due.\nThank you\n", "text", None),
        ('{"a": 1,\n"b": 2,\n"c": 3}', "text", None),
        ("Hi Bob, thanks\nYes, fine, ok\nBye, Al", "text", None),
        ("| a | b |\n|---|---|\n| 1 | 2 |", "text", None),
        ("A PDF starts with %PDF-1.4", "text", None),
    ],
)
def test_the_content_tells_the_format(read, content, format, pages):
    found = read(content)
    assert (found.format, found.pages, found.rows) == (format, pages or [content.strip()], [])


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        (pdf(None, None), {}, "the PDF is scanned"),
        (pdf("secret", locked=True), {}, "the PDF is locked with a password"),
        (pdf("a")[:60], {}, "damaged or incomplete"),
        (word("a")[:2000], {}, "damaged or incomplete"),
        (pdf("a", "b", "c"), {"max_pages": 2}, "has 3 pages, more than 2 (max_pages)"),
        ("a\fb\fc", {"max_pages": 2}, "has 3 pages, more than 2 (max_pages)"),
        (archive("word/document.xml", 3_000_000), {"max_unpacked_mb": 2}, "unpacks to 3.0 MB, more than 2"),
        (archive("xl/workbook.xml", 3_000_000), {"max_unpacked_mb": 2}, "(max_unpacked_mb)"),
        (archive("photo.png", 1), {}, "a ZIP archive, but not PDF"),
        (COMPOUND_FILE + "EncryptedPackage".encode("utf-16-le"), {}, "locked with a password"),
        (COMPOUND_FILE + "WordDocument".encode("utf-16-le"), {}, "save it as .docx"),
        (b"\xff\xd8\xff\xe0", {}, "is an image"),
        (b"RIFF\0\0\0\0WAVE", {}, "is not PDF, Word"),
        (b"", {}, "is empty"),
        ("10:00:00,123 up\n10:00:01,124 down\n1,2,3", {}, 'If the document is no table, set "format"'),
        (excel(a=[[1], *[[]] * 9000, {"XFD": 1}]), {}, "the workbook is too large: Cell limit"),
        (
            b"ok\ncaf\xe9",
            {},
            "line 2 of the document is not UTF-8; save it as UTF-8, or set the node's \"enc",
        ),
        ("<html>Log in</html>", {"format": "pdf"}, '"format" is "pdf", but the document is text'),
        (excel(a=[[1]]), {"format": "csv"}, '"format" is "csv", but the document is excel'),
        (pdf("a"), {"expects_rows": True}, "reads rows from CSV or Excel, but the document is pdf"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_its_cause(refusal, content, options, message):
    assert message in refusal(content, **options)
