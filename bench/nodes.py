"""Nodes that several rows share."""

COPY = {"type": "transform", "template": "{{.input.text}}", "input": {"text": "string"}}


def chain(size: int) -> dict:
    """Each step copies the text of the one before it."""
    sources = ["input.text", *(f"s{n}.result" for n in range(size))]
    steps = [
        {"id": f"s{n}", "node": "copy", "input": {"text": "{{." + sources[n] + "}}"}} for n in range(size)
    ]
    return {"type": "pipeline", "steps": steps, "output": {"out": "{{." + sources[-1] + "}}"}}
