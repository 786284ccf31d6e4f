"""Embeddings by OpenAI's API and by Ollama. Both refuse a text that is longer than the model's window."""

from msgspec import Struct

from lcdata.providers.hosted import Hosted, OpenAIHosted


class _Item(Struct):
    embedding: list[float]
    index: int = 0


class _OpenAIReply(Struct):
    data: list[_Item]


class _OllamaReply(Struct):
    embeddings: list[list[float]]


class OpenAIEmbedder(OpenAIHosted):
    default_model = "text-embedding-3-small"

    async def embed(self, texts: list[str], model: str = "") -> list[list[float]]:
        body = {"model": model or self.default_model, "input": texts, "encoding_format": "float"}
        reply = await self.ask(_OpenAIReply, "POST", "/embeddings", json=body)
        return [item.embedding for item in sorted(reply.data, key=lambda item: item.index)]


class OllamaEmbedder(Hosted):
    title = "Ollama"
    free_path = "/api/version"
    default_model = "nomic-embed-text"

    def base_url(self) -> str:
        return self.env.ollama_endpoint or "http://localhost:11434"

    async def embed(self, texts: list[str], model: str = "") -> list[list[float]]:
        # Unless told not to, Ollama drops the end of a long text without a word.
        body = {"model": model or self.default_model, "input": texts, "truncate": False}
        return (await self.ask(_OllamaReply, "POST", "/api/embed", json=body)).embeddings
