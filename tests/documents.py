"""Builds small PDF, Word and Excel files."""

import base64
import io

import docx
import openpyxl


def pdf(*pages, locked=False):
    """Return a PDF with one page for each text. None gives a page that holds only an image."""
    objects = [b"<</Type/Catalog/Pages 2 0 R>>", b"", b"<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>"]
    for text in pages:
        if text is None:
            drawing = b"500 0 0 700 0 0 cm BI /W 2 /H 2 /BPC 8 /CS /G ID abcd EI"
        else:
            lines = b"".join(b"(%b) '" % line.encode() for line in text.splitlines())
            drawing = b"BT /F 12 Tf 14 TL 50 750 Td %b ET" % lines
        objects.append(b"<</Length %d>>\nstream\n%b\nendstream" % (len(drawing), drawing))
        page = b"/Type/Page/Parent 2 0 R/MediaBox[0 0 595 842]/Resources<</Font<</F 3 0 R>>>>"
        objects.append(b"<<%b/Contents %d 0 R>>" % (page, len(objects)))
    kids = b" ".join(b"%d 0 R" % number for number in range(5, len(objects) + 1, 2))
    objects[1] = b"<</Type/Pages/Count %d/Kids[%b]>>" % (len(pages), kids)
    file, table = bytearray(b"%PDF-1.4\n"), b"0000000000 65535 f \n"
    for number, body in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(file)
        file += b"%d 0 obj\n%b\nendobj\n" % (number, body)
    # The hashes are not those of the empty password, so a reader has to ask for one.
    lock = b"/ID[(a)(a)]/Encrypt<</Filter/Standard/V 1/R 2/P -4/O(%b)/U(%b)>>" % (b"o" * 32, b"u" * 32)
    count = len(objects) + 1
    trailer = b"trailer\n<</Size %d/Root 1 0 R%b>>\nstartxref\n%d\n" % (count, lock * locked, len(file))
    return bytes(file) + b"xref\n0 %d\n" % count + table + trailer + b"%%EOF\n"


def word(*paragraphs):
    document = docx.Document()
    for text in paragraphs:
        document.add_paragraph(text)
    return saved(document)


def excel(**sheets):
    book = openpyxl.Workbook()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    return saved(book)


def saved(document):
    document.save(file := io.BytesIO())
    return file.getvalue()


def data_url(content):
    return f"data:application/octet-stream;base64,{base64.b64encode(content).decode()}"
