"""A front desk with a real database and a scripted model, for tests of whole calls."""

import json
from contextlib import asynccontextmanager, closing
from types import SimpleNamespace

import apsw

from tests.doubles.chat import serve_chat
from tests.doubles.live_speech import LiveElevenLabs
from tests.doubles.speech import Deepgram
from tests.projects import call, pipeline
from tests.servers import serving

GREETING, APOLOGY = "Front desk, hello.", "Sorry, say that again."


def insert(table, value):
    query = f"INSERT INTO {table} VALUES ($1)"
    return {"type": "database", "connection": "desk", "query": query, "params": [value]}


def operation(name, **keys):
    return {"type": "conversation", "operation": name, **keys}


def nodes(conversation=None, tool=None):
    """`book` holds a slot, waits `seconds`, and then books it."""
    slot = {"slot": "{{.input.slot}}"}
    tools = [{"node": "book", "say": "One moment.", **(tool or {})}, "look_up", "remember", "announce"]
    tools += ["to_billing", "to_person", "goodbye"]
    on_end = {
        "node": "file_report",
        "input": {name: f"{{{{.conversation.{name}}}}}" for name in ("id", "state", "transcript")},
    }
    keys = {"greeting": GREETING, "apology": APOLOGY, "state": {"patient": "int"}, "on_end": on_end}
    return {
        "desk": {
            "type": "llm",
            "system_prompt": "Desk. Patient: {{default .conversation.state.patient 0}}.",
            "tools": tools,
            "conversation": keys | (conversation or {}),
        },
        "billing": {
            "type": "llm",
            "system_prompt": "Billing. Patient: {{default .conversation.state.patient 0}}.",
            "tools": tools,
            "conversation": {"greeting": "Billing here.", "tts": "billing_voice"},
        },
        "billing_voice": {"type": "tts", "speed": 1.1},
        "hold": insert("holds", "{{.input.slot}}"),
        "enter": insert("bookings", "{{.input.slot}}"),
        "book": pipeline(
            call("hold", "hold", slot),
            call("wait", "work", {"seconds": "{{.input.seconds}}", "tag": "{{.input.slot}}"}),
            call("enter", "enter", slot),
            input={"slot": "string", "seconds": {"type": "number", "default": 0}},
            output={"booked": "{{.input.slot}}"},
        ),
        "look_up": {"type": "reader", "input": {"seconds": "number"}},
        "file_report": insert("reports", "{{toJSON .input}}"),
        "remember": operation("set", input={"patient": "any"}),
        "announce": operation("say"),
        "to_billing": operation("hand_off", to="billing"),
        "to_person": operation("transfer", to="+15550100"),
        "goodbye": operation("hang_up"),
    }


@asynccontextmanager
async def front_desk(root, credentials, *replies, conversation=None, tool=None, serving=serving, **settings):
    database = root / "desk.db"
    with closing(apsw.Connection(str(database))) as connection:
        connection.execute("PRAGMA journal_mode = wal")
        for table in ("holds", "bookings", "reports"):
            connection.execute(f"CREATE TABLE {table} (value)")

    def rows(table):
        # Not sqlite3: two copies of SQLite in one process do not see each other's locks.
        with closing(apsw.Connection(str(database))) as connection:
            connection.set_busy_timeout(5000)
            return [value for (value,) in connection.execute(f"SELECT value FROM {table}")]

    async with Deepgram().serving() as stt, LiveElevenLabs().serving() as tts, serve_chat(*replies) as model:
        env = model.environment("openai") | stt.credentials | tts.credentials
        env["defaults"] |= {"stt": {"provider": "deepgram"}, "tts": {"provider": "elevenlabs"}}
        env["dbConnections"] = {"desk": f"sqlite:///{database}"}
        credentials.write_text(json.dumps({"environments": {"default": env}}))
        async with serving(root, nodes(conversation, tool), **settings) as server:
            yield SimpleNamespace(
                server=server,
                stt=stt,
                tts=tts,
                model=model,
                rows=rows,
                reports=lambda: [json.loads(report) for report in rows("reports")],
            )


async def hear_out(talker):
    """Play each reply at once, until the agent listens or the call ends. Returns that event."""
    while (event := await talker.next_of("turn_completed", "listening", "conversation_ended"))[
        "event"
    ] == "turn_completed":
        await talker.send("played", run_id=event["run_id"], ms=999_000)
    return event


def spoken(talker):
    """The sentences that were sent as audio, in order."""
    sentences, last = [], None
    for event, following in zip(talker.got, talker.got[1:], strict=False):
        if event.get("kind") == "audio" and following["event"] == "audio":
            if (key := (event["run_id"], event["path"], event["text_end"])) != last:
                sentences.append(event["text"])
            last = key
    return sentences


def said(transcript):
    return [(message["role"], message["content"]) for message in transcript]
