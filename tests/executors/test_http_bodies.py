"""How an `http` node reads a reply's bytes, and how it sends a multipart form."""

import codecs
import email.policy
import json
import os

import pytest
import trio

from lcdata.net import text as decoding
from lcdata.net.pages import text_of_page
from tests.executors.test_http import fetch, ok
from tests.projects import load

MULTIPART = {"Content-Type": "multipart/form-data"}
PDF = b"%PDF-1.7\n1 0 obj\n<< /Type /Catalog >>\nendobj\n"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"


def replying(content_type, body, piece=None):
    async def handler(request, reply):
        await reply.start(200, {"content-type": content_type} if content_type else {})
        for start in range(0, len(body), piece or len(body) or 1):
            await reply.write(body[start : start + (piece or len(body))])
            await trio.sleep(0.001)

    return handler


@pytest.mark.parametrize("piece", [None, 1])
@pytest.mark.parametrize(
    ("content_type", "body", "expected"),
    [
        ("text/html", '<meta charset="gbk">你好'.encode("gbk") + b"\x80", '<meta charset="gbk">你好€'),
        ("text/html; charset=utf-8", '<meta charset="gbk">é'.encode(), '<meta charset="gbk">é'),
        ("text/html; charset=euc-jp", b"\xad\xa1", "①"),
        ("text/html", "<p>Le café est très chaud".encode("cp1252"), "<p>Le café est très chaud"),
        (
            "text/xml",
            b'<?xml version="1.0" encoding="koi8-r"?>\xc4\xc1',
            '<?xml version="1.0" encoding="koi8-r"?>да',
        ),
        ("text/plain", codecs.BOM_UTF16_LE + "é 😀".encode("utf-16-le"), "é 😀"),
        ("text/plain; charset=utf-8", codecs.BOM_UTF16_BE + "é".encode("utf-16-be"), "é"),
        (None, codecs.BOM_UTF16_LE + "é".encode("utf-16-le"), "é"),
        ("text/plain; charset=latin1", codecs.BOM_UTF8 + "é".encode(), "é"),
        ("text/plain; charset=Windows-31J", "①日本".encode("cp932"), "①日本"),
        ("text/plain; charset=gb2312", "镕😀".encode("gb18030"), "镕😀"),
        ("text/html; charset=ISO-8859-1", b"5 \x80", "5 €"),
        ("text/plain; charset=ISO-8859-1", b"5 \x80", "5 €"),
        ("text/plain; charset=utf-7", b"+2AA-", "+2AA-"),
        ("text/plain; charset=unicode_escape", b"\\ud800", "\\ud800"),
        ("text/plain; charset=utf-16le", b"\x00\xd8a\x00", "\ufffda"),
        ("text/plain; charset=iso-2022-kr", b"abc", "\ufffd"),
        ("application/json", '"<meta charset=gbk>é"'.encode(), '"<meta charset=gbk>é"'),
        ("application/octet-stream", "café".encode(), "café"),
        ("image/svg+xml", b"<svg/>", "<svg/>"),
        ("text/plain", b"a\0b\0", "a\0b\0"),
        ("text/plain", b"%P", "%P"),
        ("image/png", b"", ""),
    ],
)
async def test_text_is_decoded_as_a_browser_does(tmp_path, content_type, body, expected, piece):
    record, text, _ = await fetch(tmp_path, replying(content_type, body, piece))
    assert (record.output["body"], text) == (expected, expected)
    assert "binary" not in record.output


@pytest.mark.parametrize(("meta", "encoding"), [("<meta charset=gbk>", "gbk"), ("", "utf-8"), ("", "utf-16")])
@pytest.mark.parametrize("head", [40, 41, 42, 10_000])
async def test_a_page_of_any_length_gives_its_text(tmp_path, monkeypatch, meta, encoding, head):
    monkeypatch.setattr(decoding, "PAGE_HEAD_BYTES", head)
    page = f"{meta}<p>{'你好世界' * 20}".encode(encoding)
    record, _, _ = await fetch(tmp_path, replying("text/html", page, head), strip_html=True)
    assert record.output["body"] == "你好世界" * 20


async def test_long_runs_of_text_keep_their_words_and_lines():
    page = "<p>" + "word " * 9000 + "<b>" + "x" * 40_000 + "</b>y<pre>" + "a  b\n\n" * 6000
    assert await text_of_page(page) == "word " * 9000 + "x" * 40_000 + "y" + "\na b" * 6000


@pytest.mark.parametrize(
    ("content_type", "body"),
    [
        ("application/pdf", PDF),
        ("text/html", PDF),
        (None, PDF),
        ("image/png", PNG),
        ("text/plain", PNG),
        ("application/octet-stream", b"PK\x03\x04\x14\0"),
    ],
)
async def test_a_binary_body_is_never_given_as_text(tmp_path, content_type, body):
    record, text, _ = await fetch(tmp_path, replying(content_type, body))
    assert (record.output["status"], record.output["body"], record.output["binary"], text) == (
        200,
        "",
        True,
        "",
    )
    record, text, _ = await fetch(tmp_path, replying(content_type, body), strip_html=True)
    assert (record.error_code, text) == ("provider", "") and "binary data" in record.error


@pytest.mark.parametrize("count", [1, 100_000])
@pytest.mark.parametrize(
    "last", ["1", '"\\ud800"', "[" * 200 + "]" * 200], ids=["valid", "surrogate", "deep"]
)
async def test_json_of_any_size_is_read_if_an_output_can_hold_it(tmp_path, count, last):
    body = "[" + '{"n": "é"}, ' * count + last + "]"
    record, text, _ = await fetch(tmp_path, replying("application/json", body.encode()))
    assert record.output["body"] == text == body
    assert record.output.get("json") == (json.loads(body) if last == "1" else None)


def parts_of(request):
    header = f"Content-Type: {request.headers['content-type']}\r\n\r\n".encode()
    message = email.message_from_bytes(header + request.body, policy=email.policy.HTTP)
    assert message.is_multipart() and not message.defects
    return [
        (
            part.get_param("name", header="content-disposition"),
            part.get_filename(),
            part.get_payload(decode=True),
        )
        for part in message.iter_parts()
    ]


async def test_a_multipart_form_holds_text_and_files(tmp_path):
    (tmp_path / "data/in").mkdir(parents=True)
    (tmp_path / "data/in/é.png").write_bytes(PNG)
    body = {
        "note": "{{.input.note}}",
        "tags": ["a", 2],
        "absent": "{{.input.absent}}",
        "no_file": {"file": "{{.input.absent}}"},
        "upload": [{"file": "{{.input.path}}"}, {"file": "in/é.png", "filename": "b", "content_type": "a/b"}],
    }
    input = {"note": "é\r\n--x", "path": "in/é.png"}
    _, _, [request] = await fetch(tmp_path, ok, input, headers=MULTIPART, body=body)
    assert parts_of(request) == [
        ("note", None, "é\r\n--x".encode()),
        ("tags", None, b"a"),
        ("tags", None, b"2"),
        ("upload", "é.png", PNG),
        ("upload", "b", PNG),
    ]
    assert b"Content-Type: image/png" in request.body and b"Content-Type: a/b" in request.body


async def test_a_form_is_sent_whole_again_after_a_redirect(tmp_path):
    async def moved(request, reply):
        await reply.send("", 200 if request.path == "/new" else 307, {"location": "/new"})

    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_bytes(PNG)
    _, _, requests = await fetch(tmp_path, moved, headers=MULTIPART, body={"f": {"file": "a"}})
    assert [parts_of(request) for request in requests] == [[("f", "a", PNG)]] * 2


@pytest.mark.parametrize("body", [{"f": "{{.input.f}}"}, "{{.input}}"])
async def test_input_cannot_turn_a_field_into_a_file(tmp_path, body):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("private")
    _, _, [request] = await fetch(tmp_path, ok, {"f": {"file": "a"}}, headers=MULTIPART, body=body)
    assert parts_of(request) == [("f", None, b'{"file":"a"}')]


async def test_names_in_a_form_stay_text(tmp_path):
    (tmp_path / "data").mkdir()
    (tmp_path / "data/a").write_text("x")
    name, escaped = 'a"\r\nX-Added: 1', "a%22%0D%0AX-Added: 1"
    body = {name: {"file": "a", "filename": "{{.input.name}}", "content_type": "{{.input.type}}"}}
    _, _, [request] = await fetch(tmp_path, ok, {"name": name}, headers=MULTIPART, body=body)
    assert parts_of(request) == [(escaped, escaped, b"x")]
    record, _, requests = await fetch(tmp_path, ok, {"type": name}, headers=MULTIPART, body=body)
    assert (record.error_code, requests) == ("input", [])


async def test_files_that_a_form_cannot_hold(tmp_path):
    (data := tmp_path / "out").mkdir()
    (secret := tmp_path / "secret").write_text("private")
    (data / "link").symlink_to(secret)
    (data / "big").write_bytes(bytes(600))
    os.mkfifo(data / "pipe")
    causes = dict.fromkeys(["../secret", str(secret), "link"], "lies outside")
    causes |= {"pipe": "not a file", "gone": "No such", "a\0": "no usable", "big": "max_upload_mb"}
    keys = {"headers": MULTIPART, "root": "out", "body": {"f": [{"file": "{{.input.path}}"}] * 2}}
    for path, cause in causes.items():
        record, _, requests = await fetch(tmp_path, ok, {"path": path}, {"max_upload_mb": 0.001}, **keys)
        assert cause in record.error and requests == []


async def test_a_form_that_is_written_by_hand_is_sent_as_it_is(tmp_path):
    headers = {"Content-Type": "multipart/form-data; boundary=x"}
    body = '--x\r\nContent-Disposition: form-data; name="a"\r\n\r\n1\r\n--x--\r\n'
    _, _, [request] = await fetch(tmp_path, ok, headers=headers, body=body)
    assert (request.headers["content-type"], request.body) == (headers["Content-Type"], body.encode())


@pytest.mark.parametrize(
    ("body", "message"),
    [({"f": {"file": "a", "filname": "b"}}, 'mean "filename"'), (["a"], "must be an object")],
)
def test_mistakes_in_a_form_are_found_at_load(tmp_path, body, message):
    node = {"type": "http", "url": "http://a.test", "headers": MULTIPART, "body": body}
    [problem] = load(tmp_path, {"main": json.dumps(node)}).catalog.problems
    assert message in problem.message
