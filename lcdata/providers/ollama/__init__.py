"""Ollama's API."""

DEFAULT_ENDPOINT = "http://localhost:11434"
