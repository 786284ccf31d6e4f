import math

import pytest
import trio

from lcdata.errors import StepError
from lcdata.providers.local import cache, minilm
from tests.providers.hosted import run

pytest.importorskip("tokenizers")
pytest.importorskip("onnxruntime")

EMBEDDER = minilm.MiniLmEmbedder(None, None)


def nearness(a, b):
    return sum(x * y for x, y in zip(a, b, strict=True))


async def test_it_is_the_default_and_similar_texts_are_nearer(tmp_path):
    texts = [
        "A cat sleeps on the sofa.",
        "The kitten is napping on a couch.",
        "Interest rates rose in March.",
    ]
    record, _ = await run(tmp_path, {}, {"type": "embedding"}, {"texts": texts})
    cat, kitten, rates = record.output["vectors"]
    assert (record.output["dimensions"], record.output["model"]) == (384, "Xenova/all-MiniLM-L6-v2")
    assert nearness(cat, kitten) > 0.5 > 0.2 > nearness(cat, rates)
    assert math.hypot(*cat) == pytest.approx(1)
    assert await EMBEDDER.embed(texts[:1]) == [cat]
    assert EMBEDDER.needs() == []


async def test_text_beyond_the_window_counts():
    start, end = "The cat sleeps on the sofa all day. " * 70, "The central bank raised interest rates. " * 70
    short, whole, rates = await EMBEDDER.embed([start, start + end, "interest rates"])
    assert nearness(whole, rates) > nearness(short, rates) + 0.2


@pytest.mark.parametrize("text", ["\x00", "😀", "你好" * 3000, "a" * 5000], ids=range(4))
async def test_any_text_has_a_vector(text):
    [vector] = await EMBEDDER.embed([text])
    assert math.hypot(*vector) == pytest.approx(1)


async def test_a_cancel_stops_it_at_the_next_window(monkeypatch):
    await EMBEDDER.warm()
    encoder, windows = await minilm._models.get(minilm.DEFAULT_MODEL), []
    session = encoder._session

    class Cancelling:
        def run(self, *arguments):
            windows.append(arguments)
            trio.from_thread.run_sync(scope.cancel)
            return session.run(*arguments)

    monkeypatch.setattr(encoder, "_session", Cancelling())
    with trio.CancelScope() as scope:
        await EMBEDDER.embed(["word " * 2000, "another"])
    assert (scope.cancelled_caught, len(windows)) == (True, 1)


async def test_a_folder_is_a_model_if_it_holds_one(tmp_path):
    vectors = await EMBEDDER.embed(["Hello."])
    assert (
        await EMBEDDER.embed(["Hello."], str(cache.folder_for("embedding", minilm.DEFAULT_MODEL))) == vectors
    )
    with pytest.raises(StepError, match="not a folder that holds model.onnx"):
        await EMBEDDER.embed(["Hello."], str(tmp_path))


async def test_a_repository_without_onnx_is_refused(start_hub):
    start_hub({"someone/plain": {"tokenizer.json": b"{}"}})
    assert [need.fatal for need in EMBEDDER.needs("someone/plain")] == [False]
    with pytest.raises(StepError, match="Name an ONNX build"):
        await EMBEDDER.embed(["Hello."], "someone/plain")
