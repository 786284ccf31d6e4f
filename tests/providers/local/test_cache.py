import json
import sys

import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import cache, threads
from lcdata.providers.local.llama import DEFAULT_MODEL, FALLBACK_MODEL, LlamaChat, fetch_gguf
from lcdata.providers.local.moonshine import MoonshineTranscriber
from lcdata.providers.local.piper import PiperSpeaker
from lcdata.providers.local.whisper import WhisperTranscriber

gguf = pytest.importorskip("gguf")
np = pytest.importorskip("numpy")


def cached_files(hub):
    return sorted(path.name for path in hub.cache.rglob("*") if path.is_file() and path.suffix != ".lock")


def test_the_cache_follows_its_variables(monkeypatch, tmp_path):
    monkeypatch.delenv("LCDATA_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    assert cache.folder_for("gguf", "a/b") == tmp_path / "lcdata/gguf-v1/a--b"
    monkeypatch.setenv("LCDATA_CACHE_DIR", str(tmp_path / "own"))
    assert cache.cache_dir() == tmp_path / "own"


def test_a_cached_model_needs_no_network(start_hub):
    hub = start_hub({"a/b": {"m-F16.gguf": b"large", "m-Q4_K_M.gguf": b"usual", "mmproj-Q4_K_M.gguf": b"no"}})
    assert not LlamaChat(None, None).is_cached("a/b")
    assert trio.run(fetch_gguf, "a/b").read_bytes() == b"usual"
    hub.requests.clear()
    assert LlamaChat(None, None).is_cached("a/b")
    assert trio.run(fetch_gguf, "a/b").read_bytes() == b"usual"
    assert hub.requests == []


def test_a_named_gguf_comes_with_its_other_parts(start_hub):
    first, second = "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"
    hub = start_hub({"a/b": {first: b"1", second: b"2", "m-Q8_0.gguf": b"no"}})
    assert trio.run(fetch_gguf, f"a/b/{first}").name == first
    assert cached_files(hub) == [first, second]
    with pytest.raises(StepError, match='did you mean "m-Q8_0.gguf"'):
        trio.run(fetch_gguf, "a/b/m-Q8.gguf")


async def test_two_processes_download_once(start_hub):
    hub = start_hub({"a/b": {"m.gguf": b"weights"}})
    script = (
        "import trio; from lcdata.providers.local.llama import fetch_gguf; "
        "assert trio.run(fetch_gguf, 'a/b').stat().st_size == 7"
    )
    async with trio.open_nursery() as nursery:
        nursery.start_soon(trio.run_process, [sys.executable, "-c", script])
        nursery.start_soon(fetch_gguf, "a/b")
        nursery.start_soon(fetch_gguf, "a/b")
    assert hub.requests.count(("GET", "/a/b/resolve/main/m.gguf")) == 1


async def test_cancelling_a_download_stops_it_and_leaves_nothing(start_hub):
    hub = start_hub({"a/b": {"m.gguf": b"weights"}})
    hub.stall = True
    async with trio.open_nursery() as nursery:
        nursery.start_soon(fetch_gguf, "a/b")
        assert await trio.to_thread.run_sync(hub.stalled.wait, 60)
        nursery.cancel_scope.cancel()
    assert hub.hung_up.wait(60)
    assert cached_files(hub) == []
    hub.stall = False
    assert (await fetch_gguf("a/b")).read_bytes() == b"weights"


def test_a_refused_default_falls_back_and_is_not_asked_for_again(start_hub, caplog):
    hub = start_hub({FALLBACK_MODEL: {"small.gguf": b"small"}})
    assert trio.run(fetch_gguf).read_bytes() == b"small"
    assert f"refused {DEFAULT_MODEL}, so the smaller {FALLBACK_MODEL}" in caplog.text
    hub.requests.clear()
    assert LlamaChat(None, None).is_cached()
    assert trio.run(fetch_gguf).read_bytes() == b"small"
    assert hub.requests == []


def test_a_refused_model_that_was_named_is_an_error(start_hub):
    start_hub({FALLBACK_MODEL: {"small.gguf": b"small"}})
    with pytest.raises(StepError, match="HTTP 403.*HF_TOKEN") as caught:
        trio.run(fetch_gguf, DEFAULT_MODEL)
    assert caught.value.code == "model"


async def test_offline_with_an_empty_cache_says_so(start_hub, monkeypatch):
    hub = start_hub({})
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    with pytest.raises(StepError, match='"openai/whisper-base.en": it is not in the cache.*Go online once'):
        await WhisperTranscriber(None, None).warm("base.en")
    assert hub.requests == []


def test_a_hub_that_is_down_is_no_reason_to_fall_back(start_hub, caplog):
    hub = start_hub({})
    hub.shutdown()
    hub.server_close()
    with pytest.raises(StepError, match=f"{DEFAULT_MODEL}.*cannot be reached") as caught:
        trio.run(fetch_gguf)
    assert (caught.value.code, caught.value.transient, caplog.text) == ("model", True, "")


async def test_an_unknown_voice_is_an_error(start_hub):
    start_hub({"rhasspy/piper-voices": {}})
    with pytest.raises(StepError, match="en_US-nobody-low.*HTTP 404"):
        await PiperSpeaker(None, None).warm(voice="en_US-nobody-low")


def test_an_unsupported_architecture_is_refused_before_its_weights_are_downloaded(start_hub):
    hub = start_hub({"a/b": {"config.json": b'{"model_type": "bert"}', "model.safetensors": b"..."}})
    with pytest.raises(StepError, match='architecture is "bert".*GGUF'):
        trio.run(fetch_gguf, "a/b")
    assert not [path for _, path in hub.requests if "safetensors" in path]
    assert cached_files(hub) == []


def write_shard(path, name, values):
    data = values.astype("<f2").tobytes()
    entry = {"dtype": "F16", "shape": values.shape, "data_offsets": [0, len(data)]}
    header = json.dumps({name: entry}).encode()
    path.write_bytes(len(header).to_bytes(8, "little") + header + data)


def test_a_sharded_folder_is_converted_again_when_it_changes(start_hub, tmp_path):
    start_hub({})
    config = {
        "model_type": "llama", "num_attention_heads": 1, "hidden_size": 4, "num_hidden_layers": 1,
        "max_position_embeddings": 8, "intermediate_size": 4, "rms_norm_eps": 1e-5, "vocab_size": 3,
        "bos_token_id": 0, "eos_token_id": 1,
    }  # fmt: skip
    model = {"vocab": {"a": 0, "b": 1}, "merges": [["a", "b"]]}
    tokenizer = {"pre_tokenizer": {"type": "ByteLevel"}, "model": model, "added_tokens": []}
    for name, content in {"config": config, "tokenizer": tokenizer, "tokenizer_config": {}}.items():
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    first, second = (tmp_path / f"model-0000{n}-of-00002.safetensors" for n in (1, 2))
    write_shard(first, "model.norm.weight", np.ones(4))
    write_shard(second, "model.layers.0.self_attn.q_proj.weight", np.arange(4).reshape(4, 1))
    tensors = gguf.GGUFReader(trio.run(fetch_gguf, str(tmp_path))).tensors
    assert {tensor.name: tensor.data.ravel().tolist() for tensor in tensors} == {
        "output_norm.weight": [1, 1, 1, 1],
        "blk.0.attn_q.weight": [0, 2, 1, 3],
    }
    second.write_text("a text pointer to a large file")
    with pytest.raises(StepError, match="00002.safetensors is not a safetensors file"):
        trio.run(fetch_gguf, str(tmp_path))


@pytest.mark.parametrize("provider", [LlamaChat, WhisperTranscriber, MoonshineTranscriber, PiperSpeaker])
@pytest.mark.parametrize("name", ["gpt-4o", "./missing.onnx", "../a/b"])
async def test_a_name_that_is_neither_path_nor_repository_is_an_error(provider, name):
    assert not provider(None, None).is_cached(name)
    with pytest.raises(StepError, match=name) as caught:
        await provider(None, None).warm(name)
    assert caught.value.code == "model"


@pytest.mark.parametrize(
    ("provider", "name"), [(LlamaChat, "m.gguf"), (WhisperTranscriber, ""), (PiperSpeaker, "v.onnx")]
)
async def test_a_damaged_model_is_an_error(provider, name, tmp_path, capfd):
    for file in ("m.gguf", "v.onnx", "v.onnx.json", "model.bin", "tokenizer.json"):
        (tmp_path / file).write_text("{}")
    with pytest.raises(StepError, match="Cannot load.*damaged") as caught:
        await provider(None, None).warm(str(tmp_path / name))
    assert caught.value.code == "model"
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("provider", [LlamaChat, WhisperTranscriber, PiperSpeaker])
async def test_a_missing_package_names_the_extra(provider, monkeypatch):
    monkeypatch.setattr(threads, "find_spec", lambda package: None)
    with pytest.raises(StepError, match="'local' extra"):
        await provider(None, None).warm("not/loaded")
