"""OpenAI's chat API, with nodes as its models."""
