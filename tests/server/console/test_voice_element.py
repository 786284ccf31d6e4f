"""<lcdata-voice> on a page of another origin, in Chromium."""

import json
import re
import socket
import threading
import time
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from html import escape
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import jwt
import pytest
from playwright.sync_api import expect

from lcdata.server.auth.tokens import PublicAccess, issue
from tests.doubles.chat import Call, Status
from tests.manual.walkthrough import DOCS, Walkthrough
from tests.models import small_models  # noqa: F401
from tests.servers import SECRET
from tests.voice.calls import GREETING, said
from tests.voice.talking import SPEECH, silence

MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
LONG_GREETING = " ".join(f"This is sentence number {number}." for number in range(40))
# The microphone repeats this sound. What it means is up to the double that transcribes it.
SOUND = silence(1) + SPEECH[:20000] + silence(1)
WATCH = """
window.seen = [];
for (const name of ["state", "caption", "error", "end", "event"])
  addEventListener(`lcdata-${name}`, ({ detail }) => seen.push({ name, at: performance.now(), ...detail }));
window.tracks = [];
if (navigator.mediaDevices) {
  const open = navigator.mediaDevices.getUserMedia.bind(navigator.mediaDevices);
  navigator.mediaDevices.getUserMedia = async (constraints) => {
    const stream = await open(constraints);
    tracks.push(...stream.getTracks());
    return stream;
  };
}
"""


@pytest.fixture(scope="module")
def browser(launch):
    return launch(SOUND, "--host-resolver-rules=MAP shop.test 127.0.0.1", repeat=True)


def public_token(**limits):
    return issue(SECRET, "site", nodes=["desk"], public=PublicAccess(**limits))


class Visitor:
    def __init__(self, page):
        self.page = page
        self.alert, self.status = page.get_by_role("alert"), page.locator("[part=status]")

    def call(self):
        self.page.get_by_role("button", name="Start talking").click()

    def captions(self, speaker):
        return self.page.locator(f"[part~={speaker}]:visible [part=text]")

    def seen(self, **fields):
        return [it for it in self.page.evaluate("seen") if fields.items() <= it.items()]

    def until(self, **fields):
        deadline = time.monotonic() + 60  # only so that a hang is a failure
        while not (found := self.seen(**fields)):
            assert time.monotonic() < deadline, self.seen()[-20:]
            self.page.wait_for_timeout(50)
        return found[0]

    def microphones(self):
        return self.page.evaluate("tracks.map((track) => track.readyState)")

    def is_told(self, code, text):
        expect(self.alert).to_contain_text(text)
        expect(self.page.get_by_role("button", name="Start talking")).to_be_enabled()
        assert [error["code"] for error in self.seen(name="error")] == [code]
        assert [end["reason"] for end in self.seen(name="end")] == ["error"]
        assert "live" not in self.microphones()


@pytest.fixture
def open_page(browser):
    """The test fails if a page throws."""
    faults = []

    def open_page(url, permissions=("microphone",), browser=browser):
        page = contexts.enter_context(browser.new_context(permissions=permissions)).new_page()
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.add_init_script(WATCH)
        page.goto(url)
        return Visitor(page)

    with ExitStack() as contexts:
        yield open_page
    assert faults == []


@pytest.fixture
def visit(console, open_page, tmp_path_factory):
    """Opens a page whose policy allows only what the manual asks for."""
    folder = tmp_path_factory.mktemp("site")

    def visit(token=None, host="localhost", server=None, attributes=None, **options):
        server = server or console.server.url
        policy = f"default-src 'none'; script-src {server}; connect-src ws{server[4:]}; "
        policy += "require-trusted-types-for 'script'"
        given = {"node": "desk", "token": token or public_token()} | (attributes or {})
        written = " ".join(f'{name}="{escape(value)}"' for name, value in given.items())
        (folder / "index.html").write_text(
            f'<!doctype html><meta http-equiv="Content-Security-Policy" content="{policy}">'
            f'<script src="{server}/voice.js"></script><lcdata-voice {written}></lcdata-voice>'
        )
        return open_page(f"http://{host}:{site.server_port}/", **options)

    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=folder)) as site:
        threading.Thread(target=site.serve_forever, args=[0.02]).start()
        yield visit
        site.shutdown()


@contextmanager
def relay(port):
    """Yields the URL of a TCP relay to the loopback port. Leaving the block cuts every connection."""

    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(2**16):
                target.sendall(data)

    def accept():
        with suppress(OSError):
            while True:
                ends = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
                sockets.extend(ends)
                for pair in (ends, ends[::-1]):
                    threading.Thread(target=copy, args=pair, daemon=True).start()

    sockets = [listener := socket.create_server(("127.0.0.1", 0))]
    threading.Thread(target=accept, daemon=True).start()
    try:
        yield f"http://127.0.0.1:{listener.getsockname()[1]}"
    finally:
        for each in sockets:
            with each, suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)


def report(console):
    deadline = time.monotonic() + 60
    while not (reports := console.desk.reports()):
        assert time.monotonic() < deadline
        console.page.wait_for_timeout(50)
    return reports[0]


def test_a_visitor_pauses_the_agent_interrupts_it_and_hears_its_goodbye(console, visit):
    def hang_up(asked):
        console.desk.stt.transcript = ""
        return "Bye for now." if asked.results else Call("goodbye", {})

    console.serve_desk(hang_up, conversation={"greeting": LONG_GREETING})
    console.desk.stt.transcript = "Mm hmm."
    visitor = visit()
    visitor.call()
    visitor.until(event="resumed")
    assert visitor.page.evaluate("tracks[0].getSettings().echoCancellation")
    expect(visitor.captions("agent")).to_contain_text("number 1.")  # so it goes on playing
    assert not visitor.seen(event="interrupted")
    console.desk.stt.transcript = "Stop, I have to go."
    assert visitor.until(name="end")["reason"] == "hang_up"

    shown = visitor.until(name="caption", interrupted=True)["text"]
    assert LONG_GREETING.startswith(shown) and "number 39" not in shown
    expect(visitor.captions("agent").first).to_have_text(shown)
    expect(visitor.captions("agent").last).to_have_text("Bye for now.")
    # On a slow machine the sound repeats before the model is asked.
    assert set(visitor.captions("caller").all_inner_texts()) == {"Stop, I have to go."}
    (_, heard), *rest = said(report(console)["transcript"])
    # The page plays on until `interrupted` reaches it, so on a slow machine it shows more than was reported.
    assert shown.startswith(heard) and "number 0." in heard
    assert (rest[0], rest[-1]) == (("user", "Stop, I have to go."), ("assistant", "Bye for now."))
    expect(visitor.status).to_have_text("Call ended")
    assert visitor.microphones() == ["ended"] and not visitor.seen(name="error")
    states = [it["state"] for it in visitor.seen(name="state")]
    assert states[0] == "connecting" and states[-1] == "ended" and "thinking" in states


class ScriptedSocket:
    """Stands in for the server in a call that is ready, to send events at moments that a test chooses."""

    def __init__(self, visitor):
        self.received = []
        visitor.page.route_web_socket(re.compile("/ws/voice/"), self._accept)
        visitor.page.reload()
        visitor.call()
        expect(visitor.status).to_have_text("Connecting…")
        deadline = time.monotonic() + 60
        while not self.received:
            assert time.monotonic() < deadline
            visitor.page.wait_for_timeout(20)
        self.send("ready")

    def _accept(self, socket):
        self.socket = socket
        socket.on_message(lambda sent: isinstance(sent, str) and self.received.append(json.loads(sent)))

    def send(self, event, **fields):
        self.socket.send(json.dumps({"event": event, "run_id": "r", **fields}))


@pytest.mark.parametrize("last", ["paused", "resumed", "interrupted"])
def test_a_call_that_ends_while_its_playback_pauses_or_resumes_throws_nothing(console, visit, last):
    console.serve_desk()
    server = ScriptedSocket(visitor := visit())
    server.send("resumed" if last == "paused" else "paused")
    visitor.page.wait_for_timeout(200)  # for the browser's audio thread to follow
    batch = [{"event": last, "run_id": "r"}, {"event": "conversation_ended", "reason": "hang_up"}]
    server.socket.send(json.dumps(batch))
    assert visitor.until(name="end")["reason"] == "hang_up"
    visitor.page.wait_for_timeout(200)  # `open_page` notes a rejected promise, which would come late


def test_a_call_outlasts_a_busy_turn_but_not_its_token(console, visit):
    console.serve()
    server = ScriptedSocket(visitor := visit())
    server.send("error", code="busy")
    expect(visitor.alert).to_contain_text("line is busy")
    assert visitor.microphones() == ["live"]
    visitor.page.evaluate("seen.length = 0")
    server.send("error", code="unauthorized")
    visitor.is_told("expired", "has expired")


def test_a_pause_holds_the_playback_and_a_goodbye_plays_out_after_the_socket_closes(console, visit):
    console.serve()
    server = ScriptedSocket(visitor := visit())
    reports = server.received
    server.send("paused")
    for text in ("One.", "Two.", "Three."):
        server.send("chunk", kind="audio", text=text, text_end=0)
        server.socket.send(bytes(reports[0]["sample_rate"]))  # half a second
    visitor.page.wait_for_timeout(800)
    assert not visitor.seen(text="One. Two.") and all(it.get("ms", 0) < 500 for it in reports)
    server.send("resumed")
    server.send("conversation_ended", reason="hang_up")
    server.socket.close()
    assert visitor.until(name="end")["reason"] == "hang_up"
    expect(visitor.captions("agent")).to_have_text(["One. Two. Three."])
    assert not visitor.seen(name="error")


def test_a_call_by_keyboard_with_other_labels_where_markup_stays_text(console, visit):
    console.serve_desk(Status(400, "no"), "1 <b 2", conversation={"greeting": "Hi.", "apology": "Sorry."})
    console.desk.stt.transcript = ""
    visitor = visit(attributes={"label-start": MARKUP, "label-caller": "Sie"})
    page = visitor.page
    expect(page.get_by_role("button", name=MARKUP)).to_be_visible()
    page.keyboard.press("Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Connected")
    page.keyboard.press("Tab")
    page.keyboard.press("Space")
    expect(page.get_by_role("button", name="Mute", pressed=True)).to_be_focused()
    assert page.evaluate("tracks[0].enabled") is False
    visitor.until(event="listening")
    for text, reply in (("Hello", "Sorry."), (MARKUP, "1 <b 2")):
        page.locator("lcdata-voice").evaluate("(voice, text) => voice.send(text)", text)
        expect(visitor.captions("agent").last).to_have_text(reply)
    expect(page.get_by_role("log", name="Captions")).to_contain_text(f"Sie: {MARKUP}")
    expect(page.locator("img, b")).to_have_count(0)
    page.keyboard.press("Shift+Tab")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("Call ended")
    assert visitor.microphones() == ["ended"]
    record = console.api("GET", f"/api/conversations/{report(console)['id']}").json()
    assert record["end_reason"] == "stop"


def test_the_script_loads_again_from_the_browsers_cache(console, visit):
    console.serve()
    page = visit().page
    for _ in range(2):
        expect(page.get_by_role("button", name="Start talking")).to_be_visible()
        page.reload()


def test_the_visitor_is_told_why_there_is_no_microphone(console, visit, launch):
    console.serve()
    cases = [
        ({"permissions": []}, "microphone-refused", "is blocked"),
        ({"host": "shop.test", "permissions": []}, "insecure", "HTTPS"),
        ({"browser": launch(None)}, "microphone-missing", "No working microphone"),
    ]
    for options, code, text in cases:
        visitor = visit(**options)
        visitor.call()
        visitor.is_told(code, text)
        assert not visitor.seen(name="event")


def test_the_visitor_is_told_why_a_call_is_refused(console, visit):
    console.serve_desk()
    console.desk.stt.transcript = ""
    claims = jwt.decode(token := public_token(max_calls=1), SECRET, ["HS256"])
    first = visit(token)
    first.call()
    expect(first.captions("agent")).to_have_text(GREETING)
    cases = [
        (jwt.encode(claims | {"exp": claims["iat"] - 3600}, SECRET), {}, "expired", "has expired"),
        (token, {}, "busy", "line is busy"),
        (public_token(origins=["https://example.com"]), {}, "unavailable", "not available"),
        (None, {"input": '{"from": "+15550100"}'}, "unavailable", "not available"),
        (None, {"input": "{oops"}, "unavailable", "not available"),
    ]
    for given, attributes, code, text in cases:
        visitor = visit(given, attributes=attributes)
        visitor.call()
        visitor.is_told(code, text)
        visitor.page.close()
    first.page.locator("lcdata-voice").evaluate("(voice) => voice.remove()")
    assert first.microphones() == ["ended"] and said(report(console)["transcript"])[0][0] == "assistant"


def test_the_visitor_is_told_when_the_connection_is_lost_and_when_it_stays_down(console, visit):
    console.serve_desk()
    console.desk.stt.transcript = ""
    with relay(console.server.base_url.port) as url:
        visitor = visit(server=url)
        visitor.call()
        expect(visitor.captions("agent")).to_have_text(GREETING)
    visitor.is_told("lost", "connection was lost")
    visitor.page.evaluate("seen.length = 0")
    visitor.call()
    visitor.is_told("unreachable", "cannot be reached")


@pytest.mark.usefixtures("small_models")
def test_the_recipe_ends_in_a_call_on_local_models(tmp_path, open_page, launch):
    with Walkthrough(tmp_path) as reader:
        reader.follow(DOCS / "recipes/talk-on-your-page.md")
        browser = launch(silence(3) + SPEECH + silence(30), repeat=True)
        visitor = open_page(f"http://127.0.0.1:{reader.api_port}", browser=browser)
        visitor.page.get_by_role("button", name="Talk to the shop").click()
        expect(visitor.captions("caller").last).to_contain_text(re.compile("sky", re.I), timeout=240_000)
        reply = visitor.page.locator("[part~=caller] + [part~=agent] [part=text]").first
        expect(reply).to_contain_text(re.compile(r"\w"), timeout=240_000)
        expect(reply).not_to_contain_text("something went wrong")
        visitor.page.get_by_role("button", name="End call").click()
        expect(visitor.page.get_by_text("Thank you for calling.")).to_be_visible()
