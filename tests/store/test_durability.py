"""What is acknowledged is committed, and one fault costs no other run."""

import json
import threading
from contextlib import aclosing, asynccontextmanager
from pathlib import Path

import pytest
import trio

from lcdata._core.faults import fault_counts
from lcdata.errors import StoreError
from lcdata.store import RunQuery, open_database, open_history, runs
from lcdata.store import history as history_module
from lcdata.store.opening import history_file
from tests.databases import postgres, store  # noqa: F401
from tests.store.runs import ended_runs, listed, row
from tests.store.test_listing import filled


@asynccontextmanager
async def held(call):
    """Keep a transaction of `database.read` or `database.write` open during the block."""
    begun, release = trio.Event(), threading.Event()

    def hold(db):
        db.execute("SELECT count(*) FROM formats").fetchall()
        trio.from_thread.run_sync(begun.set)
        release.wait()

    async with trio.open_nursery() as nursery:
        nursery.start_soon(call, hold)
        try:
            await begun.wait()
            with trio.fail_after(30):  # only so that a hang is a failure
                yield
        finally:
            release.set()


async def committed(history, id):
    stored = await history._database.read(lambda db: runs.find(db, id))
    return stored and json.loads(stored.record)


async def set_disk_full(history, full):
    """SQLite then refuses to grow the file, with the same error as on a full disk."""
    await history._database.write(
        lambda db: db.execute(f"PRAGMA max_page_count = {1 if full else 10**9}").fetchall()
    )


async def test_a_run_is_committed_while_knowledge_is_being_written(store, tmp_path):  # noqa: F811
    async with (
        ended_runs(tmp_path) as ended,
        open_history(store, 10) as history,
        aclosing(await open_database(store, "knowledge", [])) as knowledge,
        held(knowledge.write),
    ):
        await history.save(await ended("r", "hello"))
        assert (await committed(history, "r"))["output"] == {"result": "hello"}
        assert history.fault == ""


async def test_readers_and_the_writer_do_not_wait_for_each_other(store, tmp_path):  # noqa: F811
    async with ended_runs(tmp_path) as ended, open_history(store, 10) as history:
        database = history._database
        async with held(database.read), held(database.read), held(database.read):
            await history.save(await ended("r"))
        async with held(database.write):
            assert [*await listed(history)] == ["r"]


async def test_the_first_run_after_space_returns_is_committed_and_none_has_lost_its_end(tmp_path):
    path, text = str(tmp_path / "lcdata.db"), "x" * 20_000
    async with ended_runs(tmp_path) as ended, open_history(path, 10_000) as history:
        slow = ended.runtime.start("work", {"seconds": 999, "text": text}, run_id="slow")
        history.schedule_write(slow)
        await history.flush()
        await set_disk_full(history, True)
        slow.stop()
        await slow.finished.wait()
        slow.record.input["more"] = text
        await history.save(slow)
        history.schedule_write(ended.runtime.start("work", {"seconds": 999, "text": text}, run_id="going"))
        for n in range(105):
            await history.save(await ended(f"r{n}", text))
        assert "full" in history.fault
        assert (await history.get("slow")).status == "cancelled"

        await set_disk_full(history, False)
        await history.save(await ended("next"))
        assert (await committed(history, "next"))["status"] == "completed"
        assert (await committed(history, "slow"))["status"] == "cancelled"
        assert (await committed(history, "r0"))["output"] == {"result": text}
        assert await committed(history, "going")
        assert history.fault == ""


@pytest.mark.parametrize("kept", [3, 100])
async def test_no_run_reads_as_running_when_memory_could_not_hold_all_that_was_unwritten(
    tmp_path, monkeypatch, kept
):
    monkeypatch.setattr(history_module, "_MAX_UNWRITTEN_BYTES", 200_000)
    path, text = str(tmp_path / "lcdata.db"), "x" * 20_000
    async with ended_runs(tmp_path) as ended, open_history(path, kept) as history:
        slow = ended.runtime.start("work", {"seconds": 999}, run_id="slow")
        history.schedule_write(slow)
        await history.flush()

        async def refuse(work):
            raise StoreError("disk I/O error")

        with monkeypatch.context() as patch:
            patch.setattr(history._database, "write", refuse)
            slow.stop()
            await slow.finished.wait()
            await history.save(slow)
            for n in range(20):
                await history.save(await ended(f"r{n}", text))
            assert sum(len(stored.record) for stored in history._unwritten.values()) < 220_000
        await history.flush()
        found = await listed(history)
    assert len(found) == min(kept, 21)
    assert found["r19"]["output"] == {"result": text}
    if kept == 100:
        assert (found["slow"]["status"], found["r0"]["status"]) == ("cancelled", "completed")
        assert "could not be written" in found["r0"]["warnings"][0]
    else:
        assert "slow" not in found


async def test_a_run_that_cannot_be_stored_does_not_affect_the_others(store, tmp_path, monkeypatch, caplog):  # noqa: F811
    def put(db, batch):
        if any(b"poison" in stored.record for stored in batch):
            raise KeyError("unforeseen")
        return real_put(db, batch)

    real_put = runs.put
    monkeypatch.setattr(runs, "put", put)
    before = fault_counts().get("store", 0)
    async with ended_runs(tmp_path) as ended, open_history(store, 10) as history:
        batch = [await ended("a", "a"), await ended("unencodable"), await ended("unwritable", "poison")]
        batch[1].record_json = lambda: "\ud800".encode()
        batch.append(surrogate := await ended("surrogate"))
        surrogate.record.error = "the server said \ud800"
        for run in batch:
            history.schedule_write(run)
        await history.save(await ended("z", "z"))
        found = await listed(history)
        assert history.fault == ""
    assert [found[id]["output"] for id in "az"] == [{"result": "a"}, {"result": "z"}]
    assert found["surrogate"]["error"].startswith("the server said")
    for id in ("unencodable", "unwritable"):
        assert (found[id]["status"], found[id]["output"]) == ("completed", None)
        assert "lacks the input, output and steps" in found[id]["warnings"][0]
    assert fault_counts()["store"] >= before + 2
    assert "Traceback" in caplog.text and "KeyError: 'unforeseen'" in caplog.text


async def test_text_that_looks_like_audio_is_stored_whole_and_large_audio_is_not(store, tmp_path):  # noqa: F811
    texts = ["\x1data:audio/x,", "metadata:video/mp4,1920x1080,30fps", "data:audio/wav " * 50_000]
    async with ended_runs(tmp_path) as ended, open_history(store, 10) as history:
        for n, text in enumerate([*texts, "data:audio/wav;base64," + "A" * 3_000_000]):
            await history.save(await ended(f"r{n}", text))
    async with open_history(store, 10) as history:
        found = await listed(history)
    assert [found[f"r{n}"]["input"]["text"] for n in range(4)] == [*texts, "(audio is not stored)"]


async def test_history_keeps_within_its_size_and_says_what_it_keeps(store, tmp_path):  # noqa: F811
    await filled(store, [row(f"old{n}", n, text="x" * 30_000) for n in range(5)])
    async with ended_runs(tmp_path) as ended, open_history(store, 10, 0.1) as history:
        assert [*await listed(history)] == ["old4", "old3", "old2"]
        kept = await history.retention()
        assert (kept.max_runs, kept.max_mb, kept.oldest) == (10, 0.1, row("old2", 2).started_at)
        await history.save(large := await ended("large", "x" * 5000))
        for _ in range(3):  # a run that is written again is counted once
            await history.save(large)
        assert [*await listed(history)] == ["large", "old4", "old3"]
        for n in range(12):
            await history.save(await ended(f"r{n}"))
        assert [*await listed(history)] == [f"r{n}" for n in range(11, 1, -1)]


@pytest.mark.parametrize("page", ["first", "last"])
async def test_zeroed_pages_are_a_fault_that_later_writes_do_not_hide(tmp_path, page):
    path = str(tmp_path / "lcdata.db")
    await filled(
        path,
        [row("old", text="needle" * 5000 + "the end"), *(row(f"r{n}", text="x" * 900) for n in range(20))],
    )
    file = Path(history_file(path))
    data = bytearray(file.read_bytes())
    at = data.index(b"needle" * 600) if page == "first" else data.index(b"the end")
    data[at - at % 4096 : at - at % 4096 + 4096] = bytes(4096)
    file.write_bytes(data)
    async with ended_runs(tmp_path) as ended, open_history(path, 100) as history:
        assert history.fault == ""
        try:
            assert (await history.search(RunQuery())).damaged == ["old"]
        except StoreError as error:
            assert "malformed" in str(error)
        assert history.fault
        await history.save(await ended("new"))
        assert await committed(history, "new")
        assert len(await listed(history, summary=True)) == 22
        assert history.fault
