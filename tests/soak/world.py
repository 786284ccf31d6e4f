"""The nodes of the soak, and the unreliable services that they call."""

from contextlib import asynccontextmanager
from itertools import cycle
from types import SimpleNamespace

import trio

from tests import loopback
from tests.doubles.chat import DROP, STOP_SHORT, Error, Pause, Status, serve_chat
from tests.doubles.live_speech import LiveDeepgram, LiveElevenLabs
from tests.doubles.speech import OpenAI, RefusedError
from tests.projects import call, pipeline
from tests.voice.talking import VOICE

TEXT = {"text": "{{.input.text}}"}
ANSWER = ["Yes", ". It ", "is."]


PAGE = "Prix: 5 €. 你好"
_JSON = "application/json"
# The content type and the body of replies that are hard to decode or to store.
AWKWARD = [
    ("text/plain; charset=utf-7", b"+2AA-"),
    ("text/plain; charset=unicode_escape", rb"\ud800"),
    ("text/plain; charset=rot13", b"no text encoding"),
    ("text/plain; charset=idna", b"xn--\xff"),
    ("text/plain; charset=no-such-thing", b"\xff\xfe\xfd"),
    ("text/plain; charset=utf-16", b"\x00\xd8a"),
    ("text/plain; charset=Windows-31J", "日本".encode("cp932")),
    ("text/plain", PAGE.encode("utf-16")),
    ("text/plain", b"\xed\xa0\x80 and \x00"),
    ("text/html", b'<meta charset="gbk">' + PAGE.encode("gb18030")),
    ("application/pdf", b"%PDF-1.7" + bytes(range(256))),
    (_JSON, rb'{"\ud800": "\udfff"}'),
    (_JSON, b"[1e999, NaN, " + b"9" * 10_000 + b"]"),
    (_JSON, b"[" * 127 + b"]" * 127),
    (_JSON, b"[" * 100_000 + b"]" * 100_000),
    (_JSON, b'{"a":' * 5000 + b"1" + b"}" * 5000),
]
ITEM = b'{"id":1,"tags":["a","b"],"text":"some words"}'
# Nodes whose plugins raise while they load or warm.
UNSOUND = {
    "unimportable": {"type": "unimportable"},
    **{f"bad_{m}": {"type": "faulty", "raises_in": m} for m in ("__init__", "link", "needs", "warm")},
    "exiting": {"type": "faulty", "raises_in": "__init__", "error": "SystemExit"},
}


def echo(version):
    return {"type": "transform", "template": "{{.input.text}}", "description": f"version {version}"}


def nodes(site_url):
    def llm(provider):
        return {"type": "llm", "provider": provider, "model": "m", "retry_count": 1, "retry_delay": "5ms"}

    def shell(script):
        return {"type": "command", "command": "sh", "args": ["-c", script]}

    def sql(query, *params):
        return {"type": "database", "connection": "main", "query": query, "params": params}

    each = {"over": '{{split .input.text "-"}}', "as": "item", "node": "echo", "input": {"text": "{{.item}}"}}
    return {
        "echo": echo(0),
        "chain": pipeline(
            call("a", "echo", TEXT),
            {"id": "b", "parallel": [call(id, "echo", {"text": "{{.a.result}}"}) for id in "xy"]},
            {"id": "c", "map": each},
            output={"result": "{{.b.y.result}}"},
        ),
        **{provider: llm(provider) for provider in ("anthropic", "openai", "ollama")},
        "say": {"type": "tts", "provider": "openai", "voice_id": "alloy"},
        "spoken": pipeline(call("llm", "ollama", TEXT), call("tts", "say", {"text": "{{.llm.response}}"})),
        "fetch": {"type": "http", "url": site_url + "/?q={{.input.text}}", "fail_on_error": True},
        "awkward": {"type": "http", "url": site_url + "/awkward", "fail_on_error": True},
        "huge": {"type": "http", "url": site_url + "/huge"},
        "faulty": {"type": "faulty"},
        **UNSOUND,
        "shell": shell("echo one; echo two"),
        "family": shell("sleep 60 & sleep 60") | {"timeout": "300ms"},
        "flood": shell("head -c 2000000 /dev/zero | tr '\\0' x"),
        "query": sql("SELECT $1::text AS text, generate_series(1, 3) AS n", "{{.input.text}}"),
        "slow_query": sql("SELECT pg_sleep(60)") | {"timeout": "300ms"},
        "hear": {"type": "stt", "provider": "deepgram", "language": "en"},
        "think": llm("openai"),
        "speak": {"type": "tts", "provider": "elevenlabs"},
        "voice": VOICE,
    }


@asynccontextmanager
async def services(random, items):
    """About one request in five meets a fault. The huge reply is a list of so many `items`."""

    awkward, huge = cycle(AWKWARD), (_JSON, b"[%b]" % b",".join([ITEM] * items))

    def answer(asked):
        faults = [[Status(429, retry_after=0)], [Status(529)], [DROP], ["Ye", DROP], ["Ye", STOP_SHORT]]
        faults += [
            ["Ye", Error()],
            ["Yes. It", Pause(0.3), " is."],
            ["Ye\ud800", STOP_SHORT],
            ["Ye", Error("\udfff")],
            [Status(400, "\ud800")],
        ]
        return random.choice(faults) if random.random() < 0.2 else ANSWER

    async def misbehave(reply):
        """Whether it did."""
        if (luck := random.random()) < 0.1:
            await reply.start(200, {"content-length": "9999"})
            await reply.write(bytes(random.choice([0, 4801])))
            await trio.sleep(random.choice([0, 0.3]))
            await reply.drop()
        return luck < 0.1

    async def site(request, reply):
        if request.path != "/":
            kind, body = huge if request.path == "/huge" else next(awkward)
            status = 200 if request.path == "/huge" else random.choice([200, 500])
            await reply.send(body, status, {"content-type": kind})
        elif not await misbehave(reply):
            await reply.send(request.query, random.choices([200, 429, 529], [18, 1, 1])[0])

    class Speaker(OpenAI):
        async def answer(self, request, reply):
            if random.random() < 0.1:
                raise RefusedError(random.choice([429, 529]), "busy", {"retry-after": "0"})
            if not await misbehave(reply):
                await super().answer(request, reply)

    speaker = Speaker()

    async def chat_or_speech(request, reply):  # OpenAI has one base URL and one key for both
        if request.path.startswith("/v1/audio"):
            await speaker._handle(request, reply)
        else:
            await model.handle(request, reply)

    async with (
        serve_chat(answer) as model,
        speaker.serving(),
        loopback.serve(chat_or_speech) as vendor,
        loopback.serve(site) as web,
        LiveDeepgram().serving() as ears,
        LiveElevenLabs().serving() as mouth,
    ):
        model.server, model.key = vendor, speaker.credentials["openaiKey"]
        environment = model.environment("openai") | ears.credentials | mouth.credentials
        environment |= {"openaiKey": model.key, "anthropicKey": model.key}
        yield SimpleNamespace(environment=environment, vendor=vendor, web=web, live=(ears, mouth))
