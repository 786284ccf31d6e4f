"""Embeddings by Ollama. A text that is longer than the model's window is refused."""

from msgspec import Struct

from lcdata.providers.hosted import Hosted
from lcdata.providers.ollama import DEFAULT_ENDPOINT


class _Reply(Struct):
    embeddings: list[list[float]]


class OllamaEmbedder(Hosted):
    title = "Ollama"
    free_path = "/api/version"
    default_model = "nomic-embed-text"

    def base_url(self) -> str:
        return self.env.ollama_endpoint or DEFAULT_ENDPOINT

    async def embed(self, texts: list[str], model: str = "") -> list[list[float]]:
        # Unless told not to, Ollama drops the end of a long text without a word.
        body = {"model": model or self.default_model, "input": texts, "truncate": False}
        return (await self.ask(_Reply, "POST", "/api/embed", json=body)).embeddings
