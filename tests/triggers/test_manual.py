import os
import re
from pathlib import Path

import msgspec
import trio

from tests.servers import bearer, serving
from tests.triggers.conftest import KEY, record_when

PAGE = (Path(__file__).parents[2] / "docs" / "triggers.md").read_text()


async def test_the_first_example_works_as_written(tmp_path):
    node, script = (re.search(rf"```{kind}\n(.*?)```", PAGE, re.S)[1] for kind in ("json", "sh"))
    async with serving(tmp_path, {"todo": node.replace("hookKey", "hook")}) as server:
        command = ["sh", "-c", script.replace("http://127.0.0.1:8080", server.url)]
        env = {"PATH": os.environ["PATH"], "HOOK_KEY": KEY}
        done = await trio.run_process(command, env=env, capture_stdout=True, capture_stderr=True)
        server.headers.update(bearer("trigger:todo"))
        record = await record_when(server, msgspec.json.decode(done.stdout)["run_id"])
    assert list(record["output"].values()) == ["To do: Water the plants"]
