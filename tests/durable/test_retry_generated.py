"""Generated pipelines that fail at any step, and whose retries also crash, repeat no write."""

import random
from collections import ChainMap

import msgspec
import pytest
from msgspec.structs import replace

from lcdata.engine import Batch, EndedRun, Journal, Run, make_durable, plan_reuse
from lcdata.errors import ConflictError, StepError
from lcdata.runtime import open_runtime, read_project
from tests.durable.test_replay import Generator, Read, Storage, World, Write, answer_to, run_to_the_end
from tests.projects import PROBES, TYPES, write_project


class Failing(Read):
    """Ends the run, past any handler, when the world's count of reads has run out."""

    async def execute(self, context, input):
        world = context.services.shared.one(World)
        world.reads_left = getattr(world, "reads_left", -1) - 1
        if world.reads_left == 0:
            world.run.abort(error := StepError("out of luck"))
            raise error
        return await super().execute(context, input)


def journal_in(storage):
    return Journal(10**8, [msgspec.json.decode(batch, type=Batch) for batch in storage.batches])


async def one_try(runtime, files, spec, storage, world, asked):
    answers = {}
    for count in range(500):
        run = Run(spec, files.catalog, files.credentials.environment("default"), runtime.services)
        journal = journal_in(storage)
        for id, answer in answers.items():
            journal.answer(id, answer)
        make_durable(run, journal)
        journal.storage, world.run = storage, run
        storage.dies_at = len(storage.batches) + storage.random.randint(0, 8 + count) if spec.reuse else -1
        await runtime.launch_stored(run).finished.wait()
        if run.status != "suspended":
            if run.journal.is_lost:
                continue
            steps = run.record.steps
            asked += [
                s.path for s in steps if s.node is None and s.answered_by is not None and not s.reused_from
            ]
            return run
        answers = {id: answer_to(wait, world) for id, wait in storage.waits.items()} | answers
    raise AssertionError("the run does not end")


@pytest.mark.parametrize("seed", range(40))
async def test_retries_end_as_an_undisturbed_run(tmp_path, autojump_clock, seed):
    types, make = ChainMap({"write": Write, "read": Failing}, TYPES), random.Random(seed)
    nodes = Generator(seed).nodes
    nodes["main"]["steps"].append({"id": "end", "node": "read", "input": {"tag": "end"}})
    files = read_project(write_project(tmp_path, PROBES | nodes), types)
    undisturbed, expected = await run_to_the_end(files, Storage(make), crashes=0)
    reads, asked = -1 - expected.reads_left, []
    async with open_runtime(files) as runtime:
        world = runtime.services.shared.one(World)
        spec = runtime.prepare("main", {"case": "a"}, run_id="r", timeout=0).spec
        for number in range(20):
            world.reads_left = make.randint(1, reads) if number < 3 else -1
            run = await one_try(runtime, files, spec, storage := Storage(make), world, asked)
            if run.status == "completed":
                break
            ended = EndedRun.from_journal(spec.id, "main", files.catalog, journal_in(storage))
            try:
                reuse = plan_reuse(ended, files.catalog, None, spec.reuse)
            except ConflictError as refusal:
                assert "may have done its write" in str(refusal)
                assert any(step.write == "begun" for step in ended.steps)
                assert set(world.writes.values()) <= {1}
                return
            spec = replace(spec, id=f"r{number}", retry_of=spec.id, first_id="r", reuse=reuse)
    assert (run.record.output, world.writes) == (undisturbed.record.output, expected.writes)
    assert len(asked) == len(set(asked))
