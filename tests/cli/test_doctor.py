import json

from tests.programs import free_port


def test_doctor_names_what_is_missing_and_for_whom(cli, no_real_credentials, monkeypatch, tmp_path):
    monkeypatch.setenv("LCDATA_CACHE_DIR", str(tmp_path / "empty"))
    closed = f"postgres://me:hush-hush@127.0.0.1:{free_port()}/db"
    no_real_credentials.write_text(
        json.dumps({"environments": {"default": {"dbConnections": {"down": closed}}}})
    )
    fine = {"fine": {"type": "command", "command": "echo"}, "local": {"type": "llm"}}
    cli.write(fine)
    report = cli("doctor").stdout
    assert "note: the local language model" in report and report.endswith("All 2 nodes can run.\n")
    assert not list(tmp_path.glob("empty/*/*"))

    cloud = {"type": "llm", "provider": "anthropic", "model": "m"}
    query = {"type": "database", "driver": "postgres", "query": "SELECT 1"}
    cli.write(
        {
            "a": cloud,
            "b": cloud,
            "program": {"type": "command", "command": "no-such-program"},
            "unnamed": query | {"connection": "main"},
            "unreachable": query | {"connection": "down"},
            "broken": "{",
        }
    )
    report = cli("doctor", status=1).stdout
    assert "or set ANTHROPIC_API_KEY\n  for a, b\n" in report
    assert all(f"  for {name}\n" in report for name in ("program", "unnamed", "unreachable", "broken"))
    assert "6 of 8 nodes cannot run" in report and "hush" not in report
