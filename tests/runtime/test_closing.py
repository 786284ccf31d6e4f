"""Which of a conversation's runs outlive `Runtime.close`."""

import pytest

from lcdata.errors import ClosingError
from tests.projects import opened


async def test_only_a_run_that_was_declared_on_end_outlives_close(tmp_path, autojump_clock):
    async with opened(tmp_path, {}) as project:
        runtime = project._runtime
        runs = {
            purpose: runtime.prepare("work", {"seconds": 1}, conversation_id="one")
            for purpose in ("turn", "apology", "on_end")
        }
        for purpose, run in runs.items():
            runtime.launch_for_conversation(run, purpose)
        runtime.close()
        for run in runs.values():
            await run.finished.wait()
        assert [run.status for run in runs.values()] == ["cancelled", "cancelled", "completed"]
        with pytest.raises(ClosingError):
            runtime.launch_for_conversation(runtime.prepare("work", {}, conversation_id="one"), "apology")
