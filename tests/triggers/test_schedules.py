import json
import time
from contextlib import asynccontextmanager
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
import trio

from lcdata.catalog.cron import parse_cron
from lcdata.server.serving import listening, open_server_state
from lcdata.triggers.scheduler import Scheduler
from tests.cli.conftest import Cli
from tests.projects import load, write_project
from tests.servers import SECRET, Server, bearer, serving
from tests.triggers.conftest import record_when, stored_runs, triggered, triggers_of, webhook


def at(text):
    return datetime.fromisoformat(text).timestamp()


def scheduled(line="0 7 * * *", tag="{{.schedule.time}}", **keys):
    return {"job": triggered({"schedule": line, "timezone": "Europe/Berlin", "input": {"tag": tag}}, **keys)}


@asynccontextmanager
async def ticking(root, nodes):
    """A server whose schedules see only the times that are given to `server.tick`."""
    files = load(root, nodes, {"port": 0, "jwt_secret": SECRET})
    async with (
        open_server_state(files) as state,
        listening(state, schedules=False) as url,
        Server(state, url) as server,
    ):
        server.headers.update(bearer("root", admin=True))
        scheduler = Scheduler(state.launcher, state.runtime.services.clips)

        async def tick(moment, status="completed"):
            """Returns the tags of the runs that it started."""
            before = await stored_runs(server)
            await scheduler.tick(at(moment) if isinstance(moment, str) else moment)
            started = [id for id in await stored_runs(server) if id not in before]
            return [(await record_when(server, id, status))["input"]["tag"] for id in started]

        server.tick = tick
        yield server


SPRING, AUTUMN = "2026-03-29T00:00+01:00", "2026-10-25T00:00+02:00"


@pytest.mark.parametrize(
    ("line", "zone", "start", "expected"),
    [
        ("0 7 * * *", "Europe/Berlin", "2026-03-28T00:00Z", "28 07:00+0100, 29 07:00+0200, 30 07:00+0200"),
        ("0 7 * * *", "Europe/Berlin", "2026-10-24T00:00Z", "24 07:00+0200, 25 07:00+0100, 26 07:00+0100"),
        ("30 2 * * *", "Europe/Berlin", SPRING, "29 03:00+0200, 30 02:30+0200"),
        ("0,30 2,3 * * *", "Europe/Berlin", SPRING, "29 03:00+0200, 29 03:30+0200, 30 02:00+0200"),
        ("30 2 * * *", "Europe/Berlin", AUTUMN, "25 02:30+0200, 26 02:30+0100"),
        ("30 2 * * *", "Europe/Berlin", "2026-10-25T02:10+01:00", "26 02:30+0100"),
        ("@hourly", "Europe/Berlin", SPRING, "29 01:00+0100, 29 03:00+0200, 29 04:00+0200"),
        ("@hourly", "Europe/Berlin", AUTUMN, "25 01:00+0200, 25 02:00+0200, 25 02:00+0100, 25 03:00+0100"),
        ("30 1 * * *", "America/New_York", "2026-11-01T00:00-04:00", "01 01:30-0400, 02 01:30-0500"),
        ("@daily", "America/Santiago", "2026-09-05T12:00-04:00", "06 01:00-0300, 07 00:00-0300"),
        ("15 2 * * *", "Australia/Lord_Howe", "2026-10-03T12:00+10:30", "04 02:30+1100, 05 02:15+1100"),
    ],
)
def test_firings_across_daylight_saving(line, zone, start, expected):
    cron, moment = parse_cron(line, ZoneInfo(zone)), at(start)
    for text in expected.split(", "):
        moment = cron.next_after(moment)
        assert cron.local(moment).strftime("%d %H:%M%z") == text
        following = cron.next_after(moment)
        assert {cron.latest(now) for now in range(int(moment), int(following), 1200)} == {moment}


@pytest.mark.parametrize(
    ("start", "expected"), [(SPRING, "2026-03-29T03:00:00+02:00"), (AUTUMN, "2026-10-25T02:30:00+02:00")]
)
async def test_a_server_fires_once_in_the_night_when_the_clocks_change(tmp_path, start, expected):
    async with ticking(tmp_path, scheduled("30 2 * * *")) as server:
        fired = {now: await server.tick(now) for now in range(int(at(start)), int(at(start)) + 6 * 3600, 600)}
    assert {now: tags for now, tags in fired.items() if tags} == {at(expected): [expected]}


async def test_one_missed_firing_is_made_up_after_a_restart(tmp_path):
    async with ticking(tmp_path, scheduled(tag="{{.schedule.date}}")) as server:
        assert await server.tick("2026-06-01T08:00+02:00") == []  # a new schedule has missed nothing
    async with ticking(tmp_path, {}) as server:
        assert await server.tick("2026-06-05T12:00+02:00") == ["2026-06-05"]
        assert await server.tick("2026-06-05T12:01+02:00") == []
    async with ticking(tmp_path, {}) as server:
        assert await server.tick("2026-06-06T06:59:59+02:00") == []
        assert await server.tick("2026-06-06T07:00+02:00") == ["2026-06-06"]
        assert (await triggers_of(server, "job"))[0]["last_firing"] == "2026-06-06T07:00:00+02:00"


@pytest.mark.parametrize(
    ("step", "status"),
    [({"wait": {"prompt": "Go on?"}}, "suspended"), ({"node": "work", "input": {"seconds": 999}}, "running")],
)
async def test_a_schedule_does_not_overlap_its_own_run(tmp_path, step, status):
    async with ticking(tmp_path, scheduled(then=[{"id": "hold", **step}])) as server:
        await server.tick("2026-06-01T06:00+02:00")
        assert len(await server.tick("2026-06-01T07:00+02:00", status)) == 1
        assert await server.tick("2026-06-02T07:00+02:00") == []
        [shown] = await triggers_of(server, "job")
        id = shown["last_run_id"]
        assert shown["problem"].endswith(f"06-02T07:00:00+02:00 was skipped: the run {id} had not ended")
        await server.post(f"/api/runs/{id}/cancel")
        await record_when(server, id, "cancelled")
        assert await server.tick("2026-06-02T08:00+02:00") == []
        assert len(await server.tick("2026-06-03T07:00+02:00", status)) == 1
        [shown] = await triggers_of(server, "job")
        assert shown["problem"] is None
        await server.post(f"/api/runs/{shown['last_run_id']}/cancel")


async def test_a_schedule_follows_edits_and_makes_up_nothing_for_the_time_without_it(tmp_path):
    async with ticking(tmp_path, scheduled()) as server:

        async def edit(line, moment):
            write_project(tmp_path, scheduled(line))
            await server.runtime.workspace.reload()
            assert await server.tick(moment) == []

        await server.tick("2026-06-01T05:00+02:00")
        await edit("0 9 * * *", "2026-06-01T06:00+02:00")
        assert await server.tick("2026-06-01T07:00+02:00") == []
        assert await server.tick("2026-06-01T09:00+02:00") == ["2026-06-01T09:00:00+02:00"]
        await edit("0 7 * * *", "2026-06-01T10:00+02:00")
        assert await server.tick("2026-06-01T10:01+02:00") == []


async def test_an_input_that_cannot_be_made_skips_the_firing_and_says_so(tmp_path):
    async with ticking(tmp_path, scheduled(input={"tag": "int", "seconds": "int"})) as server:
        assert (
            await server.tick("2026-06-01T06:00+02:00") == await server.tick("2026-06-01T07:00+02:00") == []
        )
        assert 'input "tag": expected an integer' in (await triggers_of(server, "job"))[0]["problem"]


async def test_a_server_fires_by_itself_and_the_command_line_shows_it(tmp_path, popen):
    yearly = {"schedule": "@yearly", "timezone": "Asia/Tokyo"}
    nodes = {"job": {"type": "transform", "template": "hi", "triggers": [yearly, webhook(secret="unset")]}}
    (cli := Cli(tmp_path, popen)).write(nodes)
    year = datetime.now(ZoneInfo("Asia/Tokyo")).year
    following = f"{year + 1}-01-01T00:00:00+09:00"
    schedule, hook = (" ".join(line.split()) for line in cli("list").stdout.splitlines()[-2:])
    assert schedule == f"job 0 0 1 1 * (Asia/Tokyo) last - next {following}"
    assert hook.startswith('job POST /hooks/job (hmac) last - the webhook\'s secret "unset" is not set')
    assert [path.name for path in tmp_path.iterdir()] == ["nodes"]
    async with serving(tmp_path) as server:
        server.headers.update(bearer("root", admin=True))
        make_due = "UPDATE trigger_states SET due = ? WHERE run_id IS NULL"
        with trio.fail_after(20):
            while not (ids := await stored_runs(server)):
                await server.state.launcher.write(lambda db: db.execute(make_due, [time.time() - 1]))
                await trio.sleep(0.05)
        await record_when(server, ids[0])
        shown = await triggers_of(server, "job")
    assert (shown[0]["last_run_id"], shown[0]["next_firing"]) == (ids[0], following)
    listed = json.loads(cli("list", "--json").stdout)["nodes"]
    assert [node["triggers"] for node in listed if node["triggers"]] == [shown]
    assert f"last {shown[0]['last_firing']}" in cli("show", "job").stdout


async def test_a_server_without_triggers_creates_no_store_for_them(tmp_path):
    async with ticking(tmp_path, {}) as server:
        await Scheduler(server.state.launcher, server.runtime.services.clips).tick(time.time())
        await server.get("/api/nodes")
        assert not await server.runtime.durable.store.exists()
