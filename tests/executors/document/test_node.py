import os
import signal

import pytest
import trio

from lcdata.executors.document import node
from tests.documents import data_url, excel, pdf, word
from tests.projects import finish, opened

DOCUMENT = {"type": "document"}


async def test_each_library_runs_in_the_child(tmp_path):
    (path := tmp_path / "a bill.PDF").write_bytes(pdf("Total: 12", "Terms"))
    async with opened(tmp_path, {"it": DOCUMENT}) as project:
        assert (await project.run("it", {"file": str(path)})).output == {
            "format": "pdf",
            "text": "Total: 12\n\nTerms",
            "pages": ["Total: 12", "Terms"],
            "scanned_pages": [],
            "rows": [],
            "columns": [],
        }
        for content in (word("é"), "<p>é".encode(), excel(data=[["é"]])):
            assert (await project.run("it", {"file": data_url(content)})).output["text"] == "é"


@pytest.mark.parametrize(
    ("keys", "content", "settings", "message"),
    [
        ({}, pdf(None), {}, "the PDF is scanned"),
        ({"max_pages": 1}, pdf("a", "b"), {}, "(max_pages)"),
        ({"columns": {"a": "int"}}, b"a\n1\n2", {"max_rows": 1}, "(max_rows)"),
        ({}, b"x" * 1_100_000, {"max_upload_mb": 1}, "the document is larger than 1 MB (max_upload_mb)"),
        ({}, b"x" * 600_000, {"max_output_mb": 1}, "max_output_mb"),
    ],
    ids=range(5),
)
async def test_a_refusal_fails_the_step(run_node, tmp_path, keys, content, settings, message):
    (path := tmp_path / "file").write_bytes(content)
    record, _ = await run_node(DOCUMENT | keys, {"file": str(path)}, settings=settings)
    assert message in record.error


@pytest.mark.parametrize("cancel", [True, False], ids=["cancelled", "killed"])
async def test_a_reader_that_hangs_or_dies_ends_only_its_step(tmp_path, monkeypatch, cancel):
    started, open_process = trio.Event(), trio.lowlevel.open_process
    children = []

    async def open_stopped(*args, **options):
        children.append(process := await open_process(*args, **options))
        os.kill(process.pid, signal.SIGSTOP)
        started.set()
        return process

    monkeypatch.setattr(trio.lowlevel, "open_process", open_stopped)
    async with opened(tmp_path, {"it": DOCUMENT}) as project:
        run = project.start("it", {"file": data_url(pdf("a"))})
        await started.wait()
        if cancel:
            await run.cancel()
        else:
            children[0].kill()
        record, _ = await finish(run)
        assert children[0].returncode == -signal.SIGKILL
    assert record.status == "cancelled" if cancel else "reader ended with status -9" in record.error


def test_mistakes_are_found_at_load(problems):
    assert '"latin-99" is no encoding' in problems(DOCUMENT | {"encoding": "latin-99"})
    assert "%d/%m/%Y" in problems(DOCUMENT | {"date_format": "DD/MM/YYYY"})
    assert "money" in problems(DOCUMENT | {"columns": {"total": "money"}})


async def test_a_missing_extra_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(node, "_LIBRARIES", ("absent_library",))
    (need,) = await node.Document.needs(None, None, None)
    assert "pip install '.[documents]'" in need.message
