"""The console on `lcdata serve` as a process, which gets SIGKILL while a page watches it."""

import socket

from playwright.sync_api import expect

from tests.cli.conftest import cli  # noqa: F401
from tests.cli.test_serving import Served
from tests.projects import call, pipeline
from tests.server.console.conftest import CUT_CONNECTION
from tests.servers import SECRET

STEPS = [
    call("first", "work", {"seconds": 999}, on_error="echo"),
    call("second", "echo"),
    call("third", "work", {"seconds": 999, "chunk": "Still going"}),
]


def test_a_watched_run_is_interrupted_by_a_crash_and_its_time_stands_still(console, cli):  # noqa: F811
    cli.use_probes()
    with socket.create_server(("127.0.0.1", 0)) as probe:
        cli.write({"job": pipeline(*STEPS)}, {"port": probe.getsockname()[1], "jwt_secret": SECRET})
    console.expected_errors += CUT_CONNECTION
    page = console.page
    with Served(cli) as console.server:
        console.server.run("job", detach=True)
        console.open("/runs")
        console.click("Cancel first")  # so that the page sees steps that the stored record lacks
        expect(page.locator("[data-path=third]")).to_contain_text("Still going")
        console.server.process.kill()
        expect(page.locator("#connection")).to_be_visible()

    def check_interrupted():
        expect(page.locator("#list .badge, .run-header .badge")).to_have_text(["interrupted"] * 2)
        expect(page.locator("#run").get_by_role("alert")).to_have_text("the server stopped during the run")
        expect(page.locator(".run-header .figures")).to_contain_text("Timeunknown")
        expect(page.locator("[data-is=running]")).to_have_count(0)
        expect(page.get_by_role("button", name="Cancel")).to_have_count(0)
        expect(page.locator(".run-header .warning")).to_contain_text("may have gone further")

    with Served(cli) as console.server:
        check_interrupted()
        expect(page.locator("[data-path=first]")).to_have_attribute("data-is", "cancelled")
        expect(page.locator("[data-path=second]")).to_have_attribute("data-is", "completed")
        expect(page.locator("[data-path=third] .step-time")).to_have_text("interrupted")
        page.locator("[data-path=third]").click()
        expect(page.locator(".step-details")).to_contain_text("This step was not stored")
        console.check_accessibility()
        page.reload()
        check_interrupted()
