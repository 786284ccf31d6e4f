"""`lcdata test`"""

import trio

from lcdata.cli import output
from lcdata.cli.following import on_interrupt
from lcdata.cli.options import CURRENT_FOLDER, EnvName, ProjectFolder
from lcdata.cli.project import load
from lcdata.errors import LcdataError
from lcdata.runtime import open_runtime
from lcdata.testing.cases import CASES_FILE, Verdict, run_suite
from lcdata.testing.statistics import totals


def test(
    *names: str,
    env: EnvName = None,
    json: bool = False,
    project: ProjectFolder = CURRENT_FOLDER,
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

    async def main() -> bool:
        scope = trio.CancelScope()
        async with on_interrupt(scope.cancel), open_runtime(files) as runtime:
            with scope:
                for name in names or sorted([*catalog.nodes, *catalog.broken]):
                    await run_suite(runtime.services, catalog, name, environment, show)
        return scope.cancel_called

    interrupted = trio.run(main)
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


def _lines(verdict: Verdict) -> list[str]:
    tokens = verdict.input_tokens + verdict.output_tokens
    cost = f"{verdict.duration_ms:.0f} ms" + f", {tokens} tokens" * bool(tokens)
    title = output.one_line(f"{verdict.node}: {verdict.name} ({cost})")
    faults = [f"      {line}" for fault in verdict.faults for line in fault.splitlines()]
    return [f"{'pass' if verdict.passed else 'FAIL'}  {title}", *faults]
