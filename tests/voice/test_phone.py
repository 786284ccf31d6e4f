"""Phone calls through a double of Twilio: admission, what was heard, transfers, and calling out."""

import json
from contextlib import asynccontextmanager
from types import SimpleNamespace

import pytest
import trio
from msgspec.structs import replace
from trio_websocket import ConnectionClosed
from twilio.request_validator import RequestValidator
from werkzeug.datastructures import MultiDict

from lcdata.config.credentials import Environment, child_environment
from lcdata.errors import ConfigError, ForbiddenError
from lcdata.store import calls as call_store
from lcdata.voice.phone import call as phone_call
from lcdata.voice.phone import streams
from lcdata.voice.phone.call import BUSY, UNAVAILABLE
from lcdata.voice.transports import twilio as wire
from lcdata.voice.turn_runs import TurnRuns
from tests.doubles.chat import Call
from tests.doubles.twilio import (
    CALLER,
    OWN_NUMBER,
    PUBLIC_URL,
    TOKEN,
    read_twiml,
    serve_twilio,
    start_message,
    ticket_in,
)
from tests.servers import bearer, until
from tests.voice.calls import GREETING, front_desk, said
from tests.voice.talking import SPEECH

FIELDS = ("id", "input", "transcript", "end_reason")
ON_END = {"node": "file_report", "input": {name: f"{{{{.conversation.{name}}}}}" for name in FIELDS}}
WEBHOOK, STREAM = f"{PUBLIC_URL}/twilio/desk", "wss://agent.test/ws/twilio/desk"
RINGING = {"CallSid": "CA1", "From": CALLER, "To": OWN_NUMBER, "CallStatus": "ringing"}
ADMIN = bearer("root", admin=True)
TRANSFER = Call("to_person", {}), "Connecting you."


def seconds(*texts):
    return sum(len(text) for text in texts) * 0.06


@pytest.fixture
def phone_desk(tmp_path, no_real_credentials, monkeypatch):
    @asynccontextmanager
    async def open(*replies, conversation=None, variables=None, **settings):
        async with serve_twilio() as twilio:
            names = "ACCOUNT_SID", "AUTH_TOKEN", "PHONE_NUMBER", "BASE_URL"
            for name, value in (
                dict(zip(names, twilio.credentials.values(), strict=True)) | (variables or {})
            ).items():
                monkeypatch.setenv(f"TWILIO_{name}", value)
            settings = {
                "public_url": PUBLIC_URL,
                "conversation": {"on_end": ON_END} | (conversation or {}),
            } | settings
            async with front_desk(tmp_path, no_real_credentials, *replies or ["Yes."], **settings) as desk:
                twilio.reach(desk.server.url)
                desk.twilio = twilio
                desk.tts.final_delay = 0.1  # so that a test which needs `heard_in_full` fails without it
                yield desk

    return open


async def heard_in_full(desk, call, seconds):
    """Also wait for the reply's run to end. Until then, the server allows that more audio may be due."""
    await call.heard(seconds)
    await until(lambda: not desk.server.runtime.active)


async def reports(desk, count=1):
    await until(lambda: len(desk.reports()) >= count and not desk.server.runtime.conversations)
    assert len(desk.reports()) == count
    return desk.reports()


def assert_no_provider_was_called(desk):
    assert (desk.stt.server.connections, desk.tts.server.connections, desk.model.asked) == (0, 0, [])


async def close_code(desk, *messages, url=STREAM):
    async with desk.twilio.socket(url) as socket:
        for message in messages:
            await socket.send_message(json.dumps(message) if isinstance(message, dict) else message)
        with pytest.raises(ConnectionClosed) as closed:
            await socket.get_message()
    return closed.value.reason.code


URLS = ["https://a.test/twilio/x", "https://a.test:443/twilio/x", "https://a.test:8443/twilio/x"]
URLS += ["http://a.test:80/twilio/x", "http://a.test/twilio/x", "https://a.test/p/twilio/x?b=2&a=%2B1+x"]


@pytest.mark.parametrize("signed_for", URLS)
def test_signatures_agree_with_the_official_validator(signed_for):
    body = b"CallSid=CA1&From=%2B1202&Caller=&CallerName=Zo%C3%AB+%26+Co&b=2&B=1&b=1&CallerCity=X"
    pairs = [("CallSid", "CA1"), ("From", "+1202"), ("Caller", ""), ("CallerName", "Zoë & Co")]
    fields = MultiDict([*pairs, ("b", "2"), ("B", "1"), ("b", "1"), ("CallerCity", "X")])
    official, env = RequestValidator(TOKEN), Environment(twilio_auth_token=TOKEN)
    signature = official.compute_signature(signed_for, fields)
    assert wire.sign(TOKEN, signed_for, fields.items(multi=True)) == signature

    def accepts(url, body):
        try:
            return bool(wire.read_webhook(env, url, signature, body))
        except ForbiddenError:
            return False

    assert [accepts(url, body) for url in URLS] == [official.validate(url, fields, signature) for url in URLS]
    assert accepts(signed_for, body) and not accepts(signed_for, body.replace(b"1202", b"1203"))


def test_the_auth_token_is_a_secret(monkeypatch):
    monkeypatch.setenv("TWILIO_AUTH_TOKEN", TOKEN)
    assert TOKEN in Environment(twilio_auth_token=TOKEN).secrets()
    assert "TWILIO_AUTH_TOKEN" not in child_environment()


def test_a_destination_stays_text_in_twiml():
    address = "sip:a@b.test?x=1&y=</Sip><Hangup/>"
    reply = SimpleNamespace(is_success=True, headers={"content-type": wire.CONTENT_TYPE})
    reply.content = wire.dial(address, 'https://a.test/?a=1&b="', "https://a.test/")
    [[party]] = read_twiml(reply)
    assert (party.tag, party.text, party.get("statusCallback")) == ("Sip", address, 'https://a.test/?a=1&b="')


async def test_a_webhook_is_checked_against_public_url_with_its_port_path_and_query(phone_desk):
    async with phone_desk(public_url="https://agent.test:8443/voice/") as desk:
        twilio, sign = desk.twilio, RequestValidator(TOKEN).compute_signature
        twilio.public_url = "https://agent.test:8443/voice"
        url = f"{twilio.public_url}/twilio/desk?z=%2B1&from=forged"
        for signed_for in (url, url.replace(":8443", "")):
            [connect, _] = read_twiml(await twilio.post(url, RINGING, sign(signed_for, RINGING)))
            assert connect[0].get("url") == "wss://agent.test:8443/voice/ws/twilio/desk"
        wrong = ["", "é".encode(), sign(url.partition("?")[0], RINGING), sign(url, RINGING | {"From": "+1"})]
        wrong += [sign(url.replace(twilio.public_url, desk.server.url), RINGING)]
        wrong += [RequestValidator("another").compute_signature(url, RINGING)]
        for signature in wrong:
            assert (reply := await twilio.post(url, RINGING, signature)).status_code == 403
        assert "public_url" in reply.json()["error"]
        assert (await twilio.post(f"{url}&env=other", RINGING)).status_code == 403
        assert (await twilio.post(url, RINGING | {"x": "x" * 100_000})).status_code == 413
        assert (await twilio.post(url, {"From": CALLER})).status_code == 400
        assert_no_provider_was_called(desk)


async def test_without_an_auth_token_no_signature_is_right(phone_desk):
    async with phone_desk(variables={"AUTH_TOKEN": ""}) as desk:
        reply = await desk.twilio.post(
            WEBHOOK, RINGING, RequestValidator("").compute_signature(WEBHOOK, RINGING)
        )
        assert reply.status_code == 403 and "twilioAuthToken" in reply.text


async def test_a_stream_without_a_good_ticket_is_closed_before_any_provider_is_called(
    phone_desk, monkeypatch
):
    monkeypatch.setattr(streams, "START_SECONDS", 0.2)
    async with phone_desk() as desk:
        good = start_message(ticket_in(await desk.twilio.post(WEBHOOK, RINGING)))
        monkeypatch.setattr(call_store, "TICKET_SECONDS", -1)
        expired = start_message(ticket_in(await desk.twilio.post(WEBHOOK, RINGING)))
        connected, media = {"event": "connected"}, {"event": "media", "media": {"payload": "AAAA"}}
        for messages in (
            *([], [connected], [connected, media], ["{"], [b"audio"], ["[" * 50_000], [{"event": "start"}]),
            *([start_message("guess")], [start_message(7)], [connected, expired]),
        ):
            assert await close_code(desk, *messages) == 1008
        assert await close_code(desk, good, url=STREAM.replace("desk", "billing")) == 1008
        assert_no_provider_was_called(desk)
        assert desk.reports() == []


async def test_one_call_has_one_conversation_whose_inputs_are_the_signed_ones(phone_desk):
    async with phone_desk() as desk:
        ringing = RINGING | {"From": '<Hangup/>&"\n{{.x}}'}
        replies = [await desk.twilio.post(f"{WEBHOOK}?from=query", ringing) for _ in range(2)]
        first, second = map(ticket_in, replies)
        assert first != second
        start = start_message(first, "CAforged")
        start["start"]["customParameters"] |= {"from": "forged", "history": "[]"}
        async with desk.twilio.socket(STREAM) as socket:
            await socket.send_message(json.dumps(start))
            assert json.loads(await socket.get_message())["event"] == "media"
            await socket.send_message('{"event": "dtmf", "dtmf": {"digit": "hello"}}')  # is ignored
            for ticket in (first, second):
                assert await close_code(desk, start_message(ticket)) == 1008
            assert (await desk.twilio.post(WEBHOOK, ringing)).status_code == 409
        [report] = await reports(desk)
        assert report["input"] == {"from": ringing["From"], "to": OWN_NUMBER, "call_id": "CA1"}
        assert report["end_reason"] == "disconnect"
        assert (await desk.twilio.post(WEBHOOK, ringing)).status_code == 409


@pytest.mark.parametrize("written", ["anonymous", "Restricted", "+266696687", ""])
def test_callers_who_withhold_their_numbers_do_not_share_one(written):
    fields = [("CallSid", "CA1"), ("From", written)]
    body = f"CallSid=CA1&From={written.replace('+', '%2B')}".encode()
    env = Environment(twilio_auth_token=TOKEN)
    assert wire.read_webhook(env, WEBHOOK, wire.sign(TOKEN, WEBHOOK, fields), body).from_number is None


async def test_a_caller_who_cannot_be_served_is_told_so_in_speech(phone_desk, caplog):
    async with phone_desk(max_conversations=1) as desk:
        for node in ("hold", "nobody"):  # without a `conversation` key, and unknown
            await until((call := desk.twilio.ring(node)).ended.is_set)
            assert call.spoken_by_twilio == [UNAVAILABLE]
        errors = [one.fields["error"] for one in caplog.records if one.message == "phone call refused"]
        assert 'give it a "conversation" key' in errors[0]
        [connect, redirect] = read_twiml(early := await desk.twilio.post(WEBHOOK, RINGING))
        await (first := desk.twilio.ring("desk")).heard(seconds(GREETING))
        await until((second := desk.twilio.ring("desk")).ended.is_set)
        assert (second.spoken_by_twilio, second.streams) == ([BUSY], 0)
        # This one was answered while there was still room.
        assert await close_code(desk, start_message(ticket_in(early)), url=connect[0].get("url")) == 1008
        assert read_twiml(await desk.twilio.post(redirect.text, RINGING))[0].text == BUSY
        await first.hang_up()
        await reports(desk)
        await until(lambda: not desk.server.state.conversations)
        await desk.twilio.ring("desk").heard(seconds(GREETING))


async def test_history_has_what_the_marks_say_was_heard_and_not_what_was_cleared(phone_desk):
    greeting = "Welcome to the front desk of the clinic on the hill."
    async with phone_desk("Blue.", Call("goodbye", {}), "Bye.", conversation={"greeting": greeting}) as desk:
        call = desk.twilio.ring("desk", plays_until=seconds("Welcome to the f"))
        await call.heard(call.plays_until)
        cut_at = call.seconds
        await call.say(SPEECH)
        await heard_in_full(desk, call, cut_at + seconds("Blue."))
        await call.press("42#")
        await until(call.ended.is_set)
        [report] = await reports(desk)
    assert said(report["transcript"]) == [
        *(("assistant", "Welcome to the"), ("user", "Why is the sky blue?"), ("assistant", "Blue.")),
        *(("user", "42"), ("assistant", "Bye.")),
    ]
    assert call.seconds == pytest.approx(cut_at + seconds("Blue.", "Bye."), abs=0.02)
    assert (report["end_reason"], call.spoken_by_twilio) == ("hang_up", []) and call.clears


async def test_after_a_mere_sound_the_cleared_sentence_is_played_again(phone_desk):
    async with phone_desk() as desk:
        desk.stt.transcript = "Mm-hm."
        await (call := desk.twilio.ring("desk", plays_until=0.3)).heard(0.3)
        cut_at = call.seconds
        await call.say(SPEECH[:19200])
        await heard_in_full(desk, call, cut_at + seconds(GREETING))
        await call.hang_up()
        [report] = await reports(desk)
        assert (said(report["transcript"]), call.clears) == ([("assistant", GREETING)], 1)


@pytest.mark.parametrize(
    ("status", "told"), [("busy", "was busy"), ("no-answer", "nobody answered"), ("failed", "could not be")]
)
async def test_a_failed_transfer_returns_to_the_agent_who_is_told(phone_desk, status, told):
    async with phone_desk(*TRANSFER, "No luck.", *TRANSFER) as desk:
        call = desk.twilio.ring("desk", [status, "completed"])
        await heard_in_full(desk, call, seconds(GREETING))
        await call.press("0#")
        await heard_in_full(desk, call, seconds(GREETING, "Connecting you.", "No luck."))
        assert told in desk.model.asked[2].question and desk.reports() == []
        await call.press("0#")
        [report] = await reports(desk)  # while the caller is with the other party
        assert (report["end_reason"], call.dialled, call.streams) == ("transfer", ["+15550100"] * 2, 2)
        replies = [text for role, text in said(report["transcript"]) if role == "assistant"]
        assert replies == [GREETING, "Connecting you.", "No luck.", "Connecting you."]
        await call.hang_up()
        assert (await reports(desk), call.spoken_by_twilio) == ([report], [])


@pytest.mark.parametrize("is_reported", [True, False])
async def test_a_caller_who_leaves_while_a_transfer_rings_ends_the_conversation(
    phone_desk, monkeypatch, is_reported
):
    monkeypatch.setattr(phone_call, "HOLD_SECONDS", 60 if is_reported else 0.3)
    async with phone_desk(*TRANSFER) as desk:
        await (call := desk.twilio.ring("desk", ["canceled"])).heard(seconds(GREETING))
        await call.press("0#")
        await until(lambda: call.dialled)
        if is_reported:
            await call.hang_up()
        assert [report["end_reason"] for report in await reports(desk)] == ["disconnect"]


async def test_a_caller_without_a_number_can_be_transferred(phone_desk):
    async with phone_desk(*TRANSFER) as desk:
        await (call := desk.twilio.ring("desk", From="anonymous")).heard(seconds(GREETING))
        await call.press("0#")
        [report] = await reports(desk)
        assert (report["input"]["from"], report["end_reason"]) == (None, "transfer")


async def test_a_shutdown_ends_the_call_with_an_apology(phone_desk):
    async with phone_desk() as desk:
        await (call := desk.twilio.ring("desk")).heard(seconds(GREETING))
        await desk.server.runtime.drain()
        await until(call.ended.is_set)
        assert (call.spoken_by_twilio, (await reports(desk))[0]["end_reason"]) == ([UNAVAILABLE], "shutdown")


async def place(desk, node="desk", **body):
    return await desk.server.post(f"/api/nodes/{node}/call", json={"to": CALLER} | body, headers=ADMIN)


async def test_a_call_that_is_placed_and_answered_is_a_conversation(phone_desk):
    async with phone_desk(Call("goodbye", {}), "Bye.") as desk:
        reply = await place(desk, to="+1 (202) 555-0100", input={"plan": "gold"})
        [call] = desk.twilio.placed
        numbers = {"call_id": call.sid, "from": OWN_NUMBER, "to": CALLER}
        assert (reply.status_code, reply.json()) == (202, numbers)
        assert_no_provider_was_called(desk)
        desk.twilio.pick_up(call, "unknown")
        await call.heard(seconds(GREETING))
        await call.press("#")
        await until(call.reported.is_set)
        [report] = await reports(desk)
        assert (report["end_reason"], report["input"]) == ("hang_up", numbers | {"plan": "gold"})
        assert (await desk.server.get(f"/api/conversations/{report['id']}", headers=ADMIN)).json()[
            "client"
        ] == "root"


async def test_a_call_that_nobody_takes_reaches_on_end_once_and_no_provider(phone_desk):
    outcomes = {"busy": "busy", "no-answer": "no_answer", "failed": "error", "machine_start": "voicemail"}
    async with phone_desk() as desk:
        for number, (status, reason) in enumerate(outcomes.items(), 1):
            await place(desk, input={"plan": status})
            call = desk.twilio.placed[-1]
            if status == "machine_start":
                desk.twilio.pick_up(call, status)
                await until(call.reported.is_set)
            async with trio.open_nursery() as nursery:
                for _ in range(3):
                    nursery.start_soon(
                        desk.twilio.report, call, "completed" if call.ended.is_set() else status
                    )
            report = (await reports(desk, number))[-1]
            assert (report["end_reason"], report["transcript"], call.streams) == (reason, [], 0)
            assert report["input"] == {"plan": status, "call_id": call.sid, "from": OWN_NUMBER, "to": CALLER}
            listed = await desk.server.get(f"/api/conversations?end_reason={reason}", headers=ADMIN)
            assert report["id"] in listed.text
        assert_no_provider_was_called(desk)


async def test_if_the_agent_has_no_voice_the_carrier_apologises(phone_desk):
    async with phone_desk() as desk:
        environments = desk.server.runtime.credentials.environments
        environments["default"] = replace(environments["default"], elevenlabs_key="")
        await until((call := desk.twilio.ring("desk")).ended.is_set)
        assert (call.spoken_by_twilio, (await reports(desk))[0]["end_reason"]) == ([UNAVAILABLE], "error")


async def test_a_placed_call_whose_conversation_is_refused_still_reaches_on_end(phone_desk, monkeypatch):
    async def refuse(runs, session):
        raise ConfigError("no speech")

    monkeypatch.setattr(TurnRuns, "connect_speech", refuse)
    async with phone_desk() as desk:
        await place(desk)
        desk.twilio.pick_up(call := desk.twilio.placed[0])
        await until(call.reported.is_set)
        assert (call.spoken_by_twilio, (await reports(desk))[0]["end_reason"]) == ([UNAVAILABLE], "error")


async def test_a_call_that_cannot_be_placed_says_why(phone_desk):
    async with phone_desk() as desk:
        for body, status, text in [
            ({"to": "<Dial/>"}, 400, "must be a phone number"),
            ({"input": {"from": "+1"}}, 400, "the call itself sets"),
            ({"input": {"history": 7}}, 400, "history"),
            ({"env": "nowhere"}, 400, "unknown environment"),
            ({"node": "hold"}, 400, "takes no phone calls"),
            ({"from": "+12025550123"}, 502, "is not verified (error 21210)"),
        ]:
            reply = await place(desk, **body)
            assert reply.status_code == status and text in reply.json()["error"], reply.text
        assert (desk.twilio.placed, desk.reports()) == ([], [])
