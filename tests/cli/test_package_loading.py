"""Nothing that loads the nodes sees a mixture of two versions of a package."""

import os
import signal

import pytest
import trio

from tests.cli.test_package_changes import (  # noqa: F401
    kill_halfway,
    outdated,
    stop_halfway,
    wait_until_blocked,
)
from tests.cli.test_registry import publish, template  # noqa: F401
from tests.servers import serving


def test_a_run_after_a_killed_update_uses_the_old_version(outdated):  # noqa: F811
    kill_halfway(outdated)
    assert '"1"' in outdated("run", "one").stdout
    assert template(outdated, "one") == "1" and not (outdated.root / "nodes/new").exists()


@pytest.mark.parametrize(("ending", "version"), [(signal.SIGCONT, "2"), (signal.SIGKILL, "1")])
async def test_a_reload_waits_for_an_update_to_end(outdated, ending, version):  # noqa: F811
    async def results():
        return [(await server.run(name)).json()["output"]["result"] for name in ("one", "two")]

    async with serving(outdated.root, {}, registries=["./shop"]) as server:
        process = await trio.to_thread.run_sync(stop_halfway, outdated)
        try:
            await trio.to_thread.run_sync(wait_until_blocked, os.getpid())
            assert await results() == ["1", "1"]
        finally:
            process.send_signal(ending)
        await server.runtime.workspace.reload()
        assert await results() == [version, version]
