import pytest

from tests.loopback import serve
from tests.providers.hosted import run

both = pytest.mark.parametrize("provider", ["openai", "ollama"])


async def service(request, reply):
    """OpenAI and Ollama, with a window of 100 characters. A text's vector starts with its length."""
    body = request.json()
    texts, too_long = body["input"], max(map(len, body["input"])) > 100
    if request.path == "/api/embed" and "authorization" not in request.headers:
        if too_long and body.get("truncate") is False:
            return await reply.send({"error": "the input length exceeds the context length"}, 400)
        return await reply.send({"embeddings": [[len(t), 0.5] for t in texts if body["model"] != "chatty"]})
    if (request.path, request.headers.get("authorization")) != ("/v1/embeddings", "Bearer sk-embed"):
        return await reply.send({"error": {"message": "Incorrect API key"}}, 401)
    if too_long:
        return await reply.send({"error": {"message": "This model's maximum context length is 100"}}, 400)
    data = [{"index": n, "embedding": [len(text), 0.5]} for n, text in enumerate(texts)]
    return await reply.send({"data": data[::-1]})


async def embed(root, provider, input, settings=None, **keys):
    async with serve(service) as server:
        credentials = {
            "openaiKey": "sk-embed",
            "openaiBaseUrl": f"{server.url}/v1",
            "ollamaEndpoint": server.url,
        }
        node = {"type": "embedding", "provider": provider, **keys}
        return (await run(root, credentials, node, input, settings=settings))[0]


@pytest.mark.parametrize(
    ("provider", "model"), [("openai", "text-embedding-3-small"), ("ollama", "nomic-embed-text")]
)
async def test_one_text(tmp_path, provider, model):
    record = await embed(tmp_path, provider, {"text": "four"})
    assert record.output == {"vector": [4, 0.5], "dimensions": 2, "model": model}


@both
@pytest.mark.parametrize("count", [0, 70])
async def test_a_batch_keeps_its_order(tmp_path, provider, count):
    record = await embed(tmp_path, provider, {"texts": ["a" * (n + 1) for n in range(count)]}, model="m")
    vectors = [[n + 1, 0.5] for n in range(count)]
    assert record.output == {"vectors": vectors, "dimensions": 2 if count else 0, "model": "m"}


@both
async def test_a_text_past_the_window_is_refused_and_not_cut(tmp_path, provider):
    assert "context length" in (await embed(tmp_path, provider, {"text": "a" * 101})).error


@pytest.mark.parametrize(
    ("input", "code", "words"),
    [
        ({}, "input", "either"),
        ({"text": "a", "texts": ["a"]}, "input", "either"),
        ({"text": " "}, "empty_input", '"text"'),
        ({"texts": ["a", ""]}, "empty_input", "texts[1]"),
    ],
)
async def test_bad_input(tmp_path, input, code, words):
    record = await embed(tmp_path, "openai", input)
    assert record.error_code == code
    assert words in record.error


async def test_a_model_that_gives_no_vectors_is_an_error(tmp_path):
    assert (
        "one vector for each text" in (await embed(tmp_path, "ollama", {"text": "a"}, model="chatty")).error
    )


async def test_a_batch_stops_at_the_output_limit(tmp_path):
    record = await embed(tmp_path, "ollama", {"texts": ["a"] * 100}, {"max_output_mb": 0.001})
    assert record.error_code == "limit"
