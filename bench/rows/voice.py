"""One conversation: how late its first audio is, and how soon an interruption reaches the providers."""

import random

import script
import trio
from caller import calling
from results import Options, Row, Target, WrongResult
from servers import Server, paced_providers
from speakers import contenders, voice_server


async def converse(server: Server, providers: Server, turns: int, spoken: bool) -> tuple[dict, float, float]:
    """Gives the samples, and the CPU time until first audio and after the interruption."""
    wall, asking, stopping = {"audio": [], "chat": [], "speech": []}, 0.0, 0.0
    with trio.fail_after(30 + 3 * turns):
        async with calling(server) as caller:
            await caller.ask(spoken)  # a whole turn, which warms up and is checked
            await caller.hear_out()
            await trio.sleep(0.2)
            for _ in range(turns):
                before = server.cpu()
                wall["audio"].append(await caller.ask(spoken))
                asking += server.cpu() - before
                await trio.sleep(
                    random.uniform(0.005, 0.005 + script.TOKEN_GAP)
                )  # anywhere between two tokens
                before = server.cpu()
                sent_at = await caller.interrupt()
                stopping += server.cpu() - before
                for what in ("chat", "speech"):
                    if (what, caller.turn) in providers.closed:
                        wall[what].append(providers.closed[what, caller.turn] - sent_at)
    if len(wall["chat"]) < turns:
        raise WrongResult("an interrupted model was left writing")
    return wall, asking, stopping


def measure(options: Options) -> Row:
    row, turns = Row("First audio, and interruption"), 1 if options.quick else 30
    late, closed = {}, {}
    with paced_providers("exact") as providers:
        for who in contenders(options):
            with voice_server(who, options, providers) as server:
                wall, asking, stopping = trio.run(converse, server, providers, turns, False)
                late[who] = row.add(
                    who, "first audio over the floor, typed turn", "ms", wall["audio"], asking
                ).p50
                closed[who] = row.add(who, "interrupt to model closed", "ms", wall["chat"], stopping).p50
                if who == "lcdata":
                    if len(wall["speech"]) < turns:
                        raise WrongResult("an interrupted voice was left speaking")
                    both = list(map(max, wall["chat"], wall["speech"]))
                    all_closed = row.add(who, "interrupt to model and voice closed", "ms", both, stopping).p50
                    wall, asking, _ = trio.run(converse, server, providers, (turns + 1) // 2, True)
                    spoken = row.add(
                        who, "first audio over the floor, spoken turn", "ms", wall["audio"], asking
                    )
    row.targets += [
        Target("First audio over the floor, typed", late["lcdata"], 15, "ms"),
        Target("First audio over the floor, spoken", spoken.p50, 15, "ms"),
        Target("Interrupt to model and voice closed", all_closed, 5, "ms"),
    ]
    if options.peers:
        row.targets += [
            Target("First audio over the floor, against Pipecat", late["lcdata"] / late["Pipecat"], 1 / 4),
            Target("Interrupt to model closed, against Pipecat", closed["lcdata"] / closed["Pipecat"], 1),
        ]
    return row
