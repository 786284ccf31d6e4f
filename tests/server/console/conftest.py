"""A real browser on a real server. Playwright's own loop has the test's thread, so Trio gets another."""

import json
import os
import shutil
import threading
import wave
from contextlib import AsyncExitStack, asynccontextmanager

import httpx
import pytest
import trio
from playwright.sync_api import expect, sync_playwright

from lcdata.server.auth.tokens import issue
from tests.doubles.chat import serve_chat
from tests.models import ROOT
from tests.servers import SECRET, bearer, serving
from tests.voice.calls import front_desk
from tests.voice.talking import SPEECH, silence

QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
NO_SOUND_CARD = {"PULSE_SERVER": f"unix:{os.devnull}", "ALSA_CONFIG_PATH": os.devnull}
CUT_CONNECTION = ["net::ERR_", "WebSocket connection to", "status of 503"]
AXE = ROOT / ".programs/axe/node_modules/axe-core/axe.min.js"
FIND_VIOLATIONS = """async () => {
  const { dataset } = document.documentElement;
  const [before, found] = [dataset.theme ?? "", []];
  for (const theme of ["light", "dark"]) {
    dataset.theme = theme;
    const { violations } = await axe.run({ preload: false, resultTypes: ["violations"] });
    for (const { id, impact, nodes } of violations) {
      if (impact !== "serious" && impact !== "critical") continue;
      found.push(...nodes.map((node) => `${id}, in ${theme}, at ${node.target}: ${node.failureSummary}`));
    }
  }
  dataset.theme = before;
  return found;
}"""

expect.set_options(timeout=60_000)  # only so that a hang is a failure


@pytest.fixture(scope="module")
def launch(tmp_path_factory):
    """Starts a Chromium whose microphone plays `pcm`. With None it has no microphone."""
    if not (program := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs Chromium")

    def launch(pcm, *arguments, repeat=False):
        microphone = []
        if pcm is not None:
            spoken = tmp_path_factory.mktemp("microphone") / "spoken.wav"
            with wave.open(str(spoken), "wb") as file:
                file.setparams((1, 2, 16000, 0, "NONE", ""))
                file.writeframes(pcm)
            source = f"--use-file-for-fake-audio-capture={spoken}{'' if repeat else '%noloop'}"
            microphone = ["--use-fake-device-for-media-stream", source]
        env = os.environ | NO_SOUND_CARD
        return playwright.chromium.launch(
            executable_path=program, args=[*QUIET, *microphone, *arguments], env=env
        )

    with sync_playwright() as playwright:
        yield launch


@pytest.fixture(scope="module")
def browser(launch):
    return launch(silence(1) + SPEECH + silence(3))


class Console:
    def __init__(self, root, credentials, page):
        self.root, self.credentials, self.page = root, credentials, page
        self.desk = None
        # Parts of the messages that the browser may log. The second is a socket's 401.
        self.expected_errors = ["status of 4", "HTTP Authentication failed"]
        self._thread, self._ready, self._closing = None, threading.Event(), threading.Event()

    def serve(self, nodes=None, replies=None, starters=False, **settings):
        """With `replies`, the model is the chat double."""

        async def enter(stack):
            if replies is not None:
                self.model = await stack.enter_async_context(serve_chat(*replies))
                self.model.use(self.credentials, "openai")
            await stack.enter_async_context(self._serving(self.root, nodes, **settings))

        if starters:
            shutil.copytree(ROOT / "nodes", self.root / "nodes", dirs_exist_ok=True)
        self._start_thread(enter)

    def serve_desk(self, *replies, **options):
        """Serve the front desk, whose doubles are in `self.desk`."""

        async def enter(stack):
            desk = front_desk(self.root, self.credentials, *replies, serving=self._serving, **options)
            self.desk = await stack.enter_async_context(desk)

        self._start_thread(enter)

    def stop(self):
        """Stop the server. The doubles go on."""
        self.expected_errors += CUT_CONNECTION
        self.in_trio(self._stop_server)

    def start(self):
        """Start the server again, on the same port, files and store."""
        self.in_trio(self._nursery.start, self._run_server, None)

    def restart(self):
        self.stop()
        self.start()

    def in_trio(self, function, *arguments):
        """Await `function` in the server's thread."""
        return trio.from_thread.run(function, *arguments, trio_token=self._trio_token)

    @asynccontextmanager
    async def _serving(self, root, nodes, **settings):
        self._settings = settings
        async with trio.open_nursery() as self._nursery:
            await self._nursery.start(self._run_server, nodes)
            yield self.server
            await self._stop_server()

    async def _run_server(self, nodes, task_status):
        self._stopping, self._stopped = trio.Event(), trio.Event()
        async with serving(self.root, nodes, **self._settings) as self.server:
            self._settings["port"] = self.server.base_url.port
            if self.desk is not None:
                self.desk.server = self.server
            task_status.started()
            await self._stopping.wait()
        self._stopped.set()

    async def _stop_server(self):
        self._stopping.set()
        await self._stopped.wait()

    def _start_thread(self, enter):
        async def run():
            self._trio_token = trio.lowlevel.current_trio_token()
            async with AsyncExitStack() as stack:
                await enter(stack)
                self._ready.set()
                await trio.to_thread.run_sync(self._closing.wait)

        self._thread = threading.Thread(target=trio.run, args=[run])
        self._thread.start()
        while not self._ready.wait(0.1):
            assert self._thread.is_alive()

    def check_accessibility(self):
        """Fail if axe-core finds a serious or critical violation on the page, in light or in dark."""
        if not AXE.exists():
            pytest.skip("axe-core is not installed; .ci/programs installs it")
        if not self.page.evaluate("'axe' in window"):
            self.page.evaluate(f"() => {{ {AXE.read_text()} }}")
        violations = self.page.evaluate(FIND_VIOLATIONS)
        assert not violations, "\n".join(violations)

    def open(self, path, admin=True):
        self.page.goto(f"{self.server.url}{path}#token={issue(SECRET, 'ada', admin=admin)}")
        expect(self.page.locator("#account")).to_have_text("ada")

    def api(self, method, path, body=None, admin=True):
        url, headers = self.server.url + path, bearer(admin=admin)
        return httpx.request(
            method, url, json=body, headers=headers, timeout=60, trust_env=False, verify=False
        )

    def click(self, name):
        self.page.get_by_role("button", name=name, exact=True).click()

    def saved(self, name):
        return json.loads((self.root / "nodes" / name / f"{name}.json").read_text())

    def close(self):
        self._closing.set()
        if self._thread is not None:
            self._thread.join()


@pytest.fixture
def console(browser, tmp_path, no_real_credentials):
    """The test fails if the page throws, breaks its policy, or asks another server for anything."""
    faults = []

    def note_error(said):
        if said.type == "error" and not any(part in said.text for part in console.expected_errors):
            faults.append(said.text)

    with browser.new_context(viewport={"width": 1360, "height": 860}, permissions=["microphone"]) as context:
        console = Console(tmp_path, no_real_credentials, page := context.new_page())
        page.on("pageerror", lambda error: faults.append(error.stack or error.message))
        page.on("console", note_error)
        page.on(
            "request",
            lambda asked: (
                asked.url.startswith((console.server.url, "data:", "blob:")) or faults.append(asked.url)
            ),
        )
        page.on("dialog", lambda dialog: dialog.accept())
        try:
            yield console
        finally:
            page.close()
            console.close()
    assert faults == []
