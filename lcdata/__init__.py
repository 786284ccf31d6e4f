"""A declarative engine for LLM and voice pipelines."""
