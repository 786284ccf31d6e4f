"""How many conversations one core holds, each always in a turn, with p95 first audio near the floor."""

import math

import trio
from caller import calling
from results import Options, Row, Target, percentile
from servers import Server, paced_providers
from speakers import contenders, voice_server

ALLOWED = 0.1
PERIOD = 2.5  # a reply has played out after 2.4 s
TURNS = 2
FIRST_TRY = {"lcdata": 60, "Pipecat": 30}  # only shortens the search


async def hold(server: Server, count: int, turns: int) -> tuple[list[float], float]:
    """Turns start on a schedule, spread evenly. A server that falls behind it is charged for the wait."""
    late, go, unfinished = [], trio.Event(), count * turns

    async def converse(index: int, task_status: trio.TaskStatus) -> None:
        nonlocal unfinished
        async with calling(server) as caller:
            task_status.started()
            await go.wait()
            for turn in range(turns):
                await trio.sleep_until(due := start + (index / count + turn) * PERIOD)
                late.append(trio.current_time() - due + await caller.ask())
                await caller.hear_out()
                unfinished -= 1
            if not unfinished:
                ended.set()
            await trio.sleep_forever()  # hanging up costs CPU too, so all stay to the end

    ended = trio.Event()
    async with trio.open_nursery() as nursery:
        with trio.fail_after(60 + count / 2):
            for index in range(count):
                await nursery.start(converse, index)
        await settle(server)
        start, before = trio.current_time(), server.cpu()
        go.set()
        with trio.move_on_after((turns + 2) * PERIOD):
            await ended.wait()
        cpu = server.cpu() - before
        nursery.cancel_scope.cancel()
    # A reply that never came whole counts as a late one.
    return sorted(late)[: count * turns - unfinished] + [math.inf] * unfinished, cpu


async def settle(server: Server) -> None:
    """Until it has finished with the conversations that have just begun or ended."""
    with trio.move_on_after(10):
        while True:
            before = server.cpu()
            await trio.sleep(0.2)
            if server.cpu() - before < 0.04:
                return


def most_held(who: str, options: Options, providers: Server, row: Row) -> int:
    """Doubles until it fails, and then bisects to within a fifth."""
    held, failed, count, best, tried = 0, math.inf, 2 if options.quick else FIRST_TRY[who], None, []
    with voice_server(who, options, providers) as server:
        if not options.quick:
            trio.run(hold, server, 1, 1)  # warms up
        while count > held and failed > held * 1.2:
            late, cpu = trio.run(hold, server, count, 1 if options.quick else TURNS)
            tried.append(f"{count}: {percentile(late, 95) * 1000:.0f} ms")
            if percentile(late, 95) <= ALLOWED and max(late) < math.inf:
                held, best = count, (late, cpu)
            else:
                failed = count
            if options.quick:
                break
            count = count * 2 if failed == math.inf else (held + failed) // 2
    if best:
        row.add(who, f"first audio over the floor, {held} turns at once", "ms", *best)
    row.notes.append(
        f"{who} holds {held} turns at once. The p95 over the floor at each count: {', '.join(tried)}."
    )
    return held


def measure(options: Options) -> Row:
    row = Row("Voice turns at once, on one core")
    with paced_providers() as providers:
        row.counts = {who: most_held(who, options, providers, row) for who in contenders(options)}
    if options.peers:
        ratio = row.counts["lcdata"] / max(1, row.counts["Pipecat"])
        row.targets.append(Target("Voice turns at once, against Pipecat", ratio, 2, at_least=True))
    return row
