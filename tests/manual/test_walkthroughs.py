"""The tutorial and each recipe work in an empty folder, and print what they show."""

import json
import re
import ssl
import wave
from contextlib import contextmanager
from datetime import datetime
from functools import partial

import httpx
import pytest
import trio
from trio_websocket import open_websocket_url

from lcdata.server.serving import listening, open_server_state
from lcdata.triggers.scheduler import Scheduler
from tests.doubles import twilio
from tests.doubles.chat import serve_chat
from tests.manual.walkthrough import DOCS, Walkthrough
from tests.models import ROOT, small_models  # noqa: F401
from tests.programs import free_port, program, running
from tests.projects import load, write_project
from tests.servers import until

RECIPES = DOCS / "recipes"


@pytest.fixture
def reader(tmp_path):
    with Walkthrough(tmp_path) as walkthrough:
        yield walkthrough


@pytest.mark.usefixtures("small_models")
def test_the_tutorial(reader):
    reader.follow(DOCS / "tutorial.md")
    with wave.open(str(reader.folder / "answer.wav")) as answer:
        assert answer.getnframes() > answer.getframerate() / 2


@pytest.mark.usefixtures("small_models")
def test_summarizing_an_api(reader):
    reader.follow(RECIPES / "summarize-an-api.md")
    log = (reader.folder / f"{reader.api_port}.log").read_text()
    assert log.count("GET /incidents/unknown.json") == 1  # a 404 is not retried
    record = reader.run("lcdata run incident_report -i service=search -i token=practice-token --json")
    assert json.loads(record)["input"]["token"] == "***"
    assert "practice-token" not in record


@pytest.mark.usefixtures("small_models")
def test_answering_from_documents(reader):
    reader.follow(RECIPES / "answer-from-documents.md")
    for name in (".DS_Store", "scan.pdf"):
        (reader.folder / "data/handbook" / name).write_bytes(b"%PDF\x00\xe2\xe3\xcf\xd3")
    refusal = reader.run("! lcdata run index_docs")
    assert "scan.pdf" in refusal
    assert ".DS_Store" not in refusal


def test_querying_a_database(monkeypatch, tmp_path, tmp_path_factory):
    # The project's own credentials file is read only if the user has no other.
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("LCDATA_CREDENTIALS_PATH")
    with Walkthrough(tmp_path) as reader:
        reader.follow(RECIPES / "query-a-database.md")


@pytest.mark.usefixtures("small_models")
def test_building_a_receptionist(reader):
    reader.follow(RECIPES / "build-a-receptionist.md")
    # The page has written its files over the starter's.
    for shipped in ROOT.glob("nodes/*/*.*"):
        assert (reader.folder / shipped.relative_to(ROOT)).read_text() == shipped.read_text()


async def test_approving_an_invoice(monkeypatch, tmp_path, tmp_path_factory):
    monkeypatch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
    monkeypatch.delenv("LCDATA_CREDENTIALS_PATH")
    # `lcdata init` keeps this copy, which asks a scripted model.
    fields = json.loads((ROOT / "nodes/invoice_fields/invoice_fields.json").read_text())
    write_project(tmp_path, {"invoice_fields": fields | {"provider": "openai", "model": "scripted"}})

    def follow():
        with Walkthrough(tmp_path) as reader:
            reader.follow(RECIPES / "approve-an-invoice.md")
        return (tmp_path / f"{reader.port}.log").read_text()

    bill = {"vendor": "Example Paper Ltd", "number": "EP-2041", "total": 1284, "currency": "EUR"}
    async with serve_chat(bill) as model:
        monkeypatch.setenv("OPENAI_API_KEY", model.key)
        monkeypatch.setenv("OPENAI_BASE_URL", f"{model.server.url}/v1")
        log = await trio.to_thread.run_sync(follow)
    [asked] = model.asked
    assert "Total due 1,284.00 EUR" in str(asked.messages)
    assert log.count("lcdata is serving") == 2


async def test_scheduling_a_digest(reader):
    reader.follow(RECIPES / "schedule-a-digest.md")
    files = load(reader.folder, {}, {"port": 0})
    async with open_server_state(files) as state, listening(state, schedules=False):
        scheduler = Scheduler(state.launcher, state.runtime.services.clips)
        for moment in ("2099-06-06T12:00+02:00", "2099-06-08T07:00+02:00"):  # a Saturday, and the Monday
            await scheduler.tick(datetime.fromisoformat(moment).timestamp())
        await until((digest := reader.folder / "digests/2099-06-08.md").exists)
    assert digest.read_text().startswith("Open tickets on Monday, 08 June\n- The printer is offline")


def test_testing_a_node(reader):
    reader.follow(RECIPES / "test-a-node.md")


@contextmanager
def nginx(reader, site_file):
    """Serve the page's site on loopback, with a certificate of its own, and yield its URL."""
    folder, port = reader.folder, free_port()
    reader.run(
        "openssl req -x509 -newkey rsa:2048 -nodes -keyout privkey.pem -out fullchain.pem"
        " -subj /CN=lcdata -addext subjectAltName=IP:127.0.0.1"
    )
    site = (folder / site_file).read_text()
    site = site.replace("listen 443", f"listen 127.0.0.1:{port}").replace("/etc/ssl/lcdata", str(folder))
    kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    scratch = "".join(f"{kind}_temp_path {folder};" for kind in kinds)
    top = f"daemon off; master_process off; pid {folder}/pid; events {{}}"
    (config := folder / "nginx.conf").write_text(f"{top} http {{ access_log off; {scratch} {site} }}")
    with running([program("nginx"), "-e", "stderr", "-c", config], port, folder / "nginx.log"):
        yield f"https://127.0.0.1:{port}"


@pytest.mark.slow
def test_deploying(reader):
    reader.follow(RECIPES / "deploy.md")
    with nginx(reader, "lcdata.conf") as url:
        reply = httpx.post(
            f"{url}/api/nodes/welcome/run",
            json={"input": {"name": "Ada"}},
            headers={"Authorization": f"Bearer {reader.run('echo $TOKEN').strip()}"},
            verify=ssl.create_default_context(cafile=reader.folder / "fullchain.pem"),
            trust_env=False,
            timeout=60,
        )
    assert reply.json()["output"] == {"greeting": "Hello, Ada!"}


@pytest.mark.slow
@pytest.mark.usefixtures("small_models")
def test_answering_the_phone(reader, monkeypatch):
    async def call_through(proxy):
        trusting = ssl.create_default_context(cafile=reader.folder / "fullchain.pem")
        monkeypatch.setattr(twilio, "TOKEN", "your-auth-token")
        monkeypatch.setattr(twilio, "open_websocket_url", partial(open_websocket_url, ssl_context=trusting))
        with trio.fail_after(120):
            async with twilio.serve_twilio(proxy) as carrier:
                carrier.public_url = "https://phone.example.com"
                call = carrier.ring("front_desk")
                await call.heard(1)
                await call.press("1#")
                await call.ended.wait()
        return call

    reader.follow(RECIPES / "answer-the-phone.md")
    with nginx(reader, "phone.conf") as url:
        assert trio.run(call_through, url).spoken_by_twilio == []
        assert httpx.get(f"{url}/api/health", verify=False, trust_env=False).status_code == 404
    assert re.search("front_desk.*hang_up", reader.run("lcdata conversations"))


@pytest.mark.parametrize(
    "text",
    [
        "```console\n$ echo one\ntwo\n```\n",
        "```console\n$ echo one\n```\n",
        "```console\n$ false\n```\n",
        "```sh\necho untested\n```\n",
        "A file with no name:\n\n```json\n{}\n```\n",
    ],
)
def test_a_page_that_is_wrong_or_cannot_be_followed_fails(reader, text):
    (page := reader.folder / "page.md").write_text(text)
    with pytest.raises(AssertionError):
        reader.follow(page)


@pytest.mark.parametrize("page", sorted(RECIPES.glob("*.md")), ids=lambda page: page.name)
def test_a_recipe_is_listed_and_its_links_lead_somewhere(page):
    assert f"(docs/recipes/{page.name})" in (DOCS.parent / "README.md").read_text()
    for file, anchor in re.findall(r"\]\(([\w./-]*)(?:#([\w-]+))?\)", page.read_text()):
        headings = re.findall(r"^#+ (.*)", (page.parent / (file or page.name)).read_text(), re.MULTILINE)
        anchors = [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]
        assert not anchor or anchor in anchors, f"{file}#{anchor}"
