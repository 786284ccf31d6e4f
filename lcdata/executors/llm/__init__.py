"""The `llm` node type, with its tools and structured output."""
