"""What a retry does at each step: it takes the earlier run's result, if `reuse_plan.py` has kept one.

Flow steps and pipelines are entered again, on today's files. Each earlier result stands for one step only.
"""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from msgspec.structs import replace

from lcdata.catalog import Node, Race, Step, Wait, input_checker
from lcdata.config.documents import is_large
from lcdata.engine.digests import digest_of
from lcdata.engine.globals import without_repeats
from lcdata.engine.run import Frame, Run
from lcdata.engine.spec import Reusable, Reuse
from lcdata.engine.writes import Scope, Writes
from lcdata.errors import InputError, StepError


class EarlierResults:
    def __init__(self, run: Run, reuse: Reuse) -> None:
        # After a crash or a suspension, the record tells which results have been taken.
        self._taken = {step.reused_from for step in run.record.steps if step.status != "running"}
        self._by_path: dict[str, list[Reusable]] = defaultdict(list)
        self._movable: dict[tuple[str | None, str], list[Reusable]] = defaultdict(list)
        for earlier in reuse.steps:
            self._by_path[earlier.path].append(earlier)
            if earlier.movable:
                self._movable[earlier.node, earlier.input].append(earlier)

    def repeat_handled_failure(self, frame: Frame, step: Step) -> None:
        """Raise the step's earlier failure if its handler had dealt with that, so that not both succeed."""
        if step.on_error is not None:
            for earlier in self._left(self._at(frame.path)):
                if earlier.error is not None:
                    self._take(frame, earlier)
                    raise StepError(*earlier.error)

    def with_winner_only(self, frame: Frame, race: Race) -> Race:
        """Leave out the branches that had lost, since one of them could now win, and write as well."""
        won = [branch for branch in race.branches if self._had_completed(frame.below(branch.id))]
        return replace(race, branches=won) if won and self._had_completed(frame.path) else race

    async def output_of(self, frame: Frame, node: Node, input: Scope) -> dict[str, Any] | None:
        """Return a call's earlier output, or None. Ends the run if the call could repeat a write."""
        digest = await frame.compute_in_thread(digest_of, input) if is_large(input) else digest_of(input)
        here = [e for e in self._left(self._at(frame.path)) if e.node == node.name and e.output is not None]
        matches = [
            *(earlier for earlier in here if earlier.input == digest),
            *(earlier for earlier in here if earlier.fixed),
            *self._left(self._movable.get((node.name, digest), ())),
        ]
        if not matches:
            if any(earlier.write for earlier in here):
                cause = f'"{node.name}" wrote here in an earlier try, with another input'
                error = StepError(f"not repeated: {cause}", "conflict")
                error.path = frame.path
                frame.run.abort(error)
                raise error
            for earlier in self._at(frame.path):
                if earlier.remembered and earlier.input == digest and frame.journal_step is not None:
                    frame.journal_step.earlier_values = earlier.remembered
            return None
        output = self._take(frame, earlier := matches[0])
        assert output is not None
        if earlier.write:
            frame.record.write, frame.writes = "finished", Writes(frame.path, node.name, input)
            frame.writes.reuse(output)
            if earlier.input not in ("", digest):
                frame.run.record.warnings.append(
                    f'the write of step "{frame.path}" was reused, although its input would now be different'
                )
        frame.run.register_secrets(output, node.secret_outputs)
        return output

    def answer_to(self, frame: Frame, step: Wait, question: dict[str, Any]) -> dict[str, Any] | None:
        """Return the answer that this very question had, if today's step would accept it."""
        call_key = next((f.call_key for f in frame.lineage() if f.record is None and f.call_key), "")
        for earlier in self._left(self._at(frame.path)):
            if earlier.answered_by is None or earlier.output is None or earlier.call_key != call_key:
                continue
            if earlier.fixed:
                return self._take(frame, earlier)
            if earlier.input == digest_of(question) and earlier.output.keys() <= step.fields.keys():
                with suppress(InputError):
                    answer = input_checker(frame.path, step.fields)(dict(earlier.output), False)
                    self._take(frame, earlier)
                    return answer
        return None

    def slept(self, frame: Frame, seconds: float) -> bool:
        """Return whether the earlier run had slept as long here, and if so mark the step as reused."""
        for earlier in self._left(self._at(frame.path)):
            if earlier.output is not None and (earlier.fixed or earlier.output == {"seconds": seconds}):
                self._take(frame, earlier)
                return True
        return False

    def _at(self, path: str) -> list[Reusable]:
        return self._by_path.get(without_repeats(path), [])

    def _had_completed(self, path: str) -> bool:
        return any(earlier.completed for earlier in self._at(path))

    def _left(self, results: Iterable[Reusable]) -> list[Reusable]:
        return [earlier for earlier in results if earlier.source not in self._taken]

    def _take(self, frame: Frame, earlier: Reusable) -> dict[str, Any] | None:
        self._taken.add(earlier.source)
        frame.record.reused_from, frame.record.answered_by = earlier.source, earlier.answered_by
        return earlier.output
