"""Embeddings by OpenAI's API, which refuses a text that is longer than the model's window."""

from msgspec import Struct

from lcdata.providers.openai.hosted import OpenAIProvider


class _Item(Struct):
    embedding: list[float]
    index: int = 0


class _Reply(Struct):
    data: list[_Item]


class OpenAIEmbedder(OpenAIProvider):
    default_model = "text-embedding-3-small"

    async def embed(self, texts: list[str], model: str = "") -> list[list[float]]:
        body = {"model": model or self.default_model, "input": texts, "encoding_format": "float"}
        reply = await self.request_json(_Reply, "POST", "/embeddings", json=body)
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]
