import base64
import io
import json
import time
import wave

import pytest

from lcdata.runtime import audio_store
from tests.models import QUESTION, ROOT, small_models, words  # noqa: F401
from tests.servers import serving

NO_TOKEN = {"Authorization": ""}


async def upload(server, audio, node="work", route="audio", **fields):
    return await server.post(f"/api/nodes/{node}/{route}", files={"audio": ("a.wav", audio)}, data=fields)


async def link_to(server, audio):
    return (await upload(server, audio)).json()["output"]["audio_url"]


@pytest.mark.usefixtures("small_models")
async def test_the_voice_assistant_answers_an_upload_with_audio_that_plays(tmp_path):
    async with serving(tmp_path, nodes_path=str(ROOT / "nodes")) as server:
        record = (await upload(server, QUESTION.read_bytes(), "voice_assistant")).json()
        output = record["output"]
        assert words(output["transcript"]) == words("Why is the sky blue?")
        played = await server.get(output["audio_url"], headers=NO_TOKEN)
        assert played.headers["content-type"] == "audio/wav"
        with wave.open(io.BytesIO(played.content)) as clip:
            assert clip.getnframes() / clip.getframerate() > 0.5
        heard = (await server.run("transcribe", {"audio_url": output["audio_url"]})).json()["output"]
        said = set(words(output["response"]))
        assert len(said & set(words(heard["transcript"]))) > len(said) / 2

        history = json.dumps([{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}])
        reply = await upload(server, QUESTION.read_bytes(), "voice_chat", "audio/stream", history=history)
        events = [json.loads(line) for line in reply.text.splitlines()]
        assert reply.headers["content-type"] == "application/x-ndjson"
        assert {"transcript", "text", "audio"} <= {event.get("kind") for event in events}
        assert len(events[-1]["output"]["history"]) == 4


async def test_an_upload_carries_its_other_fields(tmp_path):
    async with serving(tmp_path, public_url="https://me.example/voice/") as server:
        record = (await upload(server, b"abc", input='{"tag": "t"}', history="[]", run_id="r", env="")).json()
        assert record["output"].pop("audio_url").startswith("https://me.example/voice/api/audio/")
        assert (record["run_id"], record["output"]) == ("r", {"tag": "t", "history": []})


async def test_a_bad_upload_is_rejected(tmp_path):
    async with serving(tmp_path, max_upload_mb=1) as server:
        assert (await upload(server, b"x" * 3_000_000)).status_code == 413
        for reply, cause in [
            (await upload(server, b""), "not empty"),
            (await upload(server, b"x", history="[oops"), '"history" is not valid JSON'),
            (await upload(server, b"x", histroy="[]"), "unknown key"),
            (await server.post("/api/nodes/work/audio", files={"file": b"x"}), 'a file "audio"'),
            (await upload(server, b"x", **{f"k{n}": "v" for n in range(99)}), "no valid form"),
        ]:
            assert reply.status_code == 400 and cause in reply.json()["error"]
        for kind in ("multipart/form-data", "multipart/form-data; boundary=x"):
            cut = await server.post(
                "/api/nodes/work/audio", content=b"--x\r\n", headers={"Content-Type": kind}
            )
            assert cut.status_code == 400


async def test_audio_is_served_in_ranges(tmp_path):
    audio = bytes(range(256)) * 10_000
    async with serving(tmp_path) as server:
        url = await link_to(server, audio)
        whole = await server.get(url)
        assert (whole.content, whole.headers["content-type"]) == (audio, "application/octet-stream")
        assert (await server.head(url)).headers["content-length"] == str(len(audio))
        for asked, part in [
            ("0-1", audio[:2]),
            ("999990-1000009", audio[999_990:1_000_010]),
            ("5-", audio[5:]),
            ("-7", audio[-7:]),
            ("-99999999", audio),
            ("2559999-99999999", audio[-1:]),
        ]:
            reply = await server.get(url, headers={"Range": f"bytes={asked}"})
            assert (reply.status_code, reply.content == part) == (206, True)
        past = await server.get(url, headers={"Range": "bytes=2560000-"})
        assert (past.status_code, past.headers["content-range"]) == (416, "bytes */2560000")


async def test_links_survive_a_restart_until_they_expire_or_are_evicted(tmp_path, monkeypatch):
    def kept():
        return sum(file.stat().st_size for file in tmp_path.glob(".lcdata/audio/*"))

    async with serving(tmp_path, audio_store_mb=0.25) as server:
        paths = [(await link_to(server, b"x" * 100_000)).removeprefix(server.url) for _ in range(4)]
        assert kept() == 200_000
    async with serving(tmp_path) as server:
        assert [(await server.get(path)).status_code for path in paths] == [404, 404, 200, 200]
        later = time.time() + 3601
        monkeypatch.setattr(audio_store.time, "time", lambda: later)
        assert (await server.get(paths[3])).status_code == 404
        await server.state.audio_store.sweep()
        assert kept() == 0


async def test_history_holds_no_audio(tmp_path):
    wav = base64.b64encode(QUESTION.read_bytes()).decode()
    given = {"url": f"data:audio/wav;base64,{wav}", "inline": wav, "note": 'data: a "quoted" word, kept'}
    async with serving(tmp_path) as server:
        assert (await server.run("work", given, run_id="r")).json()["output"] == given
        stored = (await server.get("/api/runs/r")).json()
        assert stored["output"] == given | dict.fromkeys(("url", "inline"), "(audio is not stored)")
    assert wav[100:160].encode() not in b"".join(file.read_bytes() for file in tmp_path.glob("lcdata.db*"))
