"""`lcdata test`"""

from statistics import median
from typing import Any

import trio

from lcdata.cli import output
from lcdata.cli.following import interrupts
from lcdata.cli.options import HERE, EnvName, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import LcdataError
from lcdata.runtime import open_runtime
from lcdata.testing.cases import CASES_FILE, Verdict, run_suite


def test(
    *names: str,
    env: EnvName = None,
    json: bool = False,
    project: ProjectFolder = HERE,
) -> int:
    """Run the cases in each node's tests.json. The exit status is 1 if one fails, or if there is none.

    Parameters
    ----------
    names
        The nodes; else all.
    env
        An environment of the credentials file.
    json
        Print JSON.
    """
    files = load(project)
    catalog, environment = files.catalog, files.credentials.environment(env or files.settings.env)
    for name in names:
        catalog.node(name)
    verdicts: list[Verdict] = []

    async def show(verdict: Verdict) -> None:
        verdicts.append(verdict)
        if not json:
            await trio.to_thread.run_sync(output.result, *_lines(verdict))

    async def carry_out() -> bool:
        async def watch() -> None:
            await anext(signals)
            scope.cancel()

        with interrupts() as signals, trio.CancelScope() as scope:
            async with open_runtime(files) as runtime, trio.open_nursery() as nursery:
                nursery.start_soon(watch)
                for name in names or sorted([*catalog.nodes, *catalog.broken]):
                    await run_suite(runtime.services, catalog, name, environment, show)
                nursery.cancel_scope.cancel()
        return scope.cancel_called

    interrupted = trio.run(carry_out)
    if not verdicts and not interrupted:
        raise LcdataError(f"there are no cases; write them in {CASES_FILE} in a node's folder")
    total = totals(verdicts)
    if json:
        output.json_result(total | {"cases": verdicts})
    else:
        output.result(
            "",
            f"{total['passed']} of {len(verdicts)} passed ({total['pass_rate']:.0%}); "
            f"median {total['median_ms']:.0f} ms, slowest {total['max_ms']:.0f} ms; "
            f"{total['input_tokens']} tokens in, {total['output_tokens']} out",
        )
    return output.INTERRUPTED if interrupted else output.FAILED if total["failed"] else 0


def totals(verdicts: list[Verdict]) -> dict[str, Any]:
    passed, times = sum(v.passed for v in verdicts), [v.duration_ms for v in verdicts] or [0]
    return {
        "passed": passed,
        "failed": len(verdicts) - passed,
        "pass_rate": passed / max(len(verdicts), 1),
        "median_ms": round(median(times), 3),
        "max_ms": max(times),
        "input_tokens": sum(v.input_tokens for v in verdicts),
        "output_tokens": sum(v.output_tokens for v in verdicts),
    }


def _lines(verdict: Verdict) -> list[str]:
    tokens = verdict.input_tokens + verdict.output_tokens
    cost = f"{verdict.duration_ms:.0f} ms" + f", {tokens} tokens" * bool(tokens)
    title = output.one_line(f"{verdict.node}: {verdict.name} ({cost})")
    faults = [f"      {line}" for fault in verdict.faults for line in fault.splitlines()]
    return [f"{'pass' if verdict.passed else 'FAIL'}  {title}", *faults]
