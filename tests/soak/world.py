"""The nodes of the soak, and the unreliable services that they call."""

from contextlib import asynccontextmanager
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
async def services(random):
    """About one request in five meets a fault."""

    def answer(asked):
        faults = [[Status(429, retry_after=0)], [Status(529)], [DROP], ["Ye", DROP], ["Ye", STOP_SHORT]]
        faults += [["Ye", Error()], ["Yes. It", Pause(0.3), " is."]]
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
        if not await misbehave(reply):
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
