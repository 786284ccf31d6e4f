import pytest

from lcdata.credentials import child_environment


@pytest.mark.parametrize(
    ("name", "value", "inherited"),
    [
        ("LCDATA_STORE_PATH", "postgresql://ada:hush@db.test/runs", False),
        ("LCDATA_STORE_PATH", "postgresql://db.test/runs?password=hush", False),
        ("LCDATA_CLUSTER_URL", " redis://:hush@queue.test", False),
        ("LCDATA_REGISTRIES", '["https://hush@git.test/nodes.git"]', False),
        ("OLLAMA_ENDPOINT", "http://ada:hush@llm.test", False),
        ("OTEL_EXPORTER_OTLP_TRACES_HEADERS", "authorization=hush", False),
        ("LCDATA_JWT_SECRET", "hush", False),
        ("OPENAI_API_KEY", "hush", False),
        ("LCDATA_STORE_PATH", "postgresql://ada@db.test:5432/runs", True),
        ("LCDATA_STORE_PATH", "./runs.db", True),
        ("DATABASE_URL", "postgresql://ada:theirs@db.test/shop", True),
    ],
)
def test_a_child_inherits_none_of_our_secrets(monkeypatch, name, value, inherited):
    monkeypatch.setenv(name, value)
    assert child_environment().get(name) == (value if inherited else None)
