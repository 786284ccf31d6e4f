import os

import pytest

from tests.projects import opened

NODES = {
    name: {"type": "file", "operation": name}
    for name in ("read", "write", "append", "exists", "delete", "list")
}


async def test_each_operation_on_one_file(tmp_path):
    async with opened(tmp_path, NODES) as project:

        async def do(operation, **input):
            return (await project.run(operation, {"path": "notes/é 1.txt"} | input)).output

        assert (await do("list", path=None))["files"] == []
        assert (await do("exists"))["exists"] is False
        assert await do("write", content="\ufeffé\r\n") == {
            "path": "notes/é 1.txt",
            "ok": True,
            "bytes_written": 7,
        }
        await do("append", content=2)
        assert (await do("read"))["content"] == "é\r\n2"
        assert (await do("read", path=str(tmp_path / "data/notes/é 1.txt")))["size"] == 8
        listed = {"name": "é 1.txt", "path": "notes/é 1.txt", "is_dir": False, "size": 8}
        assert (await do("list", path="notes"))["files"] == [listed]
        assert await do("delete", path="notes") is None
        assert [(await do("delete"))["ok"] for _ in range(2)] == [True, False]


@pytest.mark.parametrize("operation", NODES)
async def test_nothing_outside_the_root_is_reached(tmp_path, operation):
    for folder in ("data", "data2"):
        (tmp_path / folder).mkdir()
    (kept := tmp_path / "data2/kept").write_text("kept")
    (tmp_path / "data/link").symlink_to(kept.parent)
    async with opened(tmp_path, NODES) as project:
        for path in ("../data2/kept", str(kept), "link/kept", "a/../../data2/kept"):
            assert "lies outside" in (await project.run(operation, {"path": path, "content": "x"})).error
    assert kept.read_text() == "kept"


async def test_what_cannot_be_read(tmp_path):
    (data := tmp_path / "data").mkdir()
    (data / "binary").write_bytes(b"\xff\xfe\x00")
    (data / "big").write_text("x" * 1_100_000)
    os.mkfifo(data / "pipe")
    causes = {
        "binary": "not UTF-8",
        "big": "max_output_mb",
        "pipe": "not a file",
        "none": "No such",
        "a\0": "no usable",
    }
    async with opened(tmp_path, NODES, {"max_output_mb": 1}) as project:
        for path, cause in causes.items():
            error = (await project.run("read", {"path": path})).error
            assert cause in error and str(tmp_path) not in error
        assert "cannot look for" in (await project.run("exists", {"path": "a\0"})).error


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be", "utf-32"])
async def test_other_unicode_encodings_are_read_but_not_appended_to(tmp_path, encoding):
    (tmp_path / "data").mkdir()
    (file := tmp_path / "data/note").write_text("Café", encoding)
    async with opened(tmp_path, NODES) as project:
        assert (await project.run("read", {"path": "note"})).output["content"] == "Café"
        assert "not UTF-8" in (await project.run("append", {"path": "note", "content": "xy"})).error
    assert file.read_text(encoding) == "Café"


async def test_a_recursive_list_enters_neither_links_nor_hidden_folders(tmp_path):
    for path in ("data/a/b/deep", "data/.git/config", "data/top", "elsewhere/private"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).touch()
    (tmp_path / "data/link").symlink_to(tmp_path / "elsewhere")
    async with opened(tmp_path, NODES) as project:
        flat, deep = [(await project.run("list", {"recursive": on})).output["files"] for on in (None, True)]
    assert [file["path"] for file in flat] == [".git", "a", "link", "top"]
    assert [file["path"] for file in deep] == [".git", "a", "a/b", "a/b/deep", "link", "top"]
