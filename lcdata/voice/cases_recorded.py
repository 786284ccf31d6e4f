"""Makes a test case of a recorded conversation, from the steps of its runs.

- The node that answers really runs, and so does each step on the way to a conversation operation, since the
  state and the hand-offs depend on those. A model among them gets a script.
- Every other step gets its recorded result as a mock.
- The case has `"writes": false` and a script for each run. So if a later version of the node takes another
  way, the case fails without a write or a request to a model.
"""

from collections import Counter
from datetime import timedelta
from typing import Any

import msgspec

from lcdata._core.masking import MASK
from lcdata.catalog import Catalog, NodeType
from lcdata.engine import Record, StepRecord
from lcdata.errors import ConflictError, InputError
from lcdata.executors.llm.tools import answer_only, tool_name
from lcdata.executors.provider_node import provider_kind
from lcdata.store.conversations import ConversationRecord, TurnRecord

_ENDINGS = ("hang_up", "transfer")
_INLINE_OPERATIONS = ("hand_off", *_ENDINGS)


def case_of(record: ConversationRecord, runs: dict[str, bytes], catalog: Catalog) -> dict[str, Any]:
    """Return the case. `runs` has the records of the replies and of `on_end`, by id.

    Blocks, and raises ConflictError if the conversation cannot be replayed.
    """
    has_agent_ended = record.end_reason in _ENDINGS and record.ended_by is None
    replies = [turn for turn in record.turns if turn.kind == "reply"]
    turns = []
    for turn in replies:
        run = msgspec.json.decode(runs[turn.run_id], type=Record)
        replay = _Replay(run, catalog, may_end=has_agent_ended and turn is replies[-1])
        if case_turn := _turn_of(record, turn, replay):
            turns.append(case_turn)
    if not turns:
        raise ConflictError("the caller said nothing that was answered, so there is no turn for a case")
    case: dict[str, Any] = {
        "name": f"call of {record.started_at:%Y-%m-%d %H:%M:%S}",
        "input": record.input,
        "writes": False,
        "turns": turns,
    }
    state = {name: value for name, value in record.state.items() if MASK not in str(value)}
    expect: dict[str, Any] = {"node": record.current_node, "state": state}
    if has_agent_ended:
        expect["ended"] = record.end_reason
    if (on_end := record.on_end) is not None:
        if on_end.run_id is None or on_end.status not in ("completed", "failed"):
            raise ConflictError(f'a case needs the result of "{on_end.node}", the on_end, which has none')
        replay = _Replay(msgspec.json.decode(runs[on_end.run_id], type=Record), catalog, may_end=False)
        # A case's own mocks count in its turns too, so they carry the name of their node.
        case["mocks"] = {replay.full_path(path): mock for path, mock in replay.mocks.items()}
        case["model"], expect["status"] = replay.script, replay.status
    return case | {"expect": expect}


def _turn_of(record: ConversationRecord, turn: TurnRecord, replay: "_Replay") -> dict[str, Any] | None:
    """A turn without words is left out, and so is one that was cut short and left nothing to replay."""
    timed = zip(record.transcript, record.timeline, strict=False)
    said = {m["role"]: m["content"] for m, timing in timed if timing and timing.run_id == turn.run_id}
    words = said.get("user") or replay.callers_words  # the transcript has more secrets masked
    if not words.strip() or (replay.was_cut_short and not replay.has_effects):
        return None
    expect: dict[str, Any] = {"status": replay.status}
    if replay.status == "completed" and replay.response and MASK not in replay.response:
        expect["said"] = replay.response
    expect["tools"] = [
        {"name": name, "times": times} | ({"failed": True} if failed else {})
        for (name, failed), times in replay.tool_calls.items()
    ]
    return {"say": words, "model": replay.script, "mocks": replay.mocks, "expect": expect}


class _Replay:
    """The mocks and the script that make a run happen again.

    Unless `may_end`, a hang-up or a transfer is mocked: it was withdrawn or failed, since the call went on.
    """

    def __init__(self, run: Record, catalog: Catalog, may_end: bool) -> None:
        self.mocks: dict[str, Any] = {}
        self.script: list[Any] = []
        self.tool_calls = Counter[tuple[str, bool]]()  # by name, and whether they failed
        self._run, self._catalog, self._may_end = run, catalog, may_end
        self._calls = [step for step in run.steps if step.node is not None or _is_wait(step)]
        self._children = _children_by_path(self._calls)
        self._operations = [step.path for step in self._calls if self._is_live_operation(step)]
        # A pipeline has a step of its own only if speech was added around it.
        own = next((step for step in self._children.get("", []) if step.node == run.node), None)
        self._prefix = f"{own.path}/" if own else ""
        outcome, node = own or run, catalog.node(run.node)
        output = outcome.output if isinstance(outcome.output, dict) else {}
        self.response = output["response"] if isinstance(output.get("response"), str) else ""
        self.was_cut_short = outcome.status == "cancelled"
        self.status = "completed" if outcome.status == "completed" else "failed"
        if own is None:
            self._add_all(self._children.get("", []), in_tool=False)
        elif provider_kind(node) == "llm" and (own.status == "completed" or self._tools_of(own)):
            self._add_model(own, in_tool=False)
            self.status = "completed"
        elif node.type in ("pipeline", "agent") or self._leads_to_operation(own):
            self._open(own, in_tool=False)
        else:
            self.mocks[run.node] = _mock_of(own)

    @property
    def has_effects(self) -> bool:
        return bool(self._operations or self.tool_calls)

    @property
    def callers_words(self) -> str:
        outputs = (step.output for step in self._calls if isinstance(step.output, dict))
        heard = next((output["transcript"] for output in outputs if "transcript" in output), "")
        return str(self._run.input.get("message") or heard)

    def full_path(self, path: str) -> str:
        is_own_step = path == self._run.node and isinstance(self._catalog.node(path).body, NodeType)
        return path if is_own_step else f"{self._run.node}/{path}"

    def _add_all(self, steps: list[StepRecord], in_tool: bool) -> None:
        for step in steps:
            if self._is_speech(step) or step.path in self._operations:
                continue
            if self._leads_to_operation(step):
                self._open(step, in_tool)
            elif self._reaches_its_node(step):
                self.mocks[step.path.removeprefix(self._prefix)] = _mock_of(step)

    def _open(self, step: StepRecord, in_tool: bool) -> None:
        """Let the step run, and replay the steps under it."""
        node = self._catalog.nodes.get(step.node or "")
        if node is not None and node.type in ("pipeline", "agent"):
            self._add_all(self._children.get(step.path, []), in_tool)
        elif provider_kind(node) == "llm" if node is not None else step.model is not None:
            self._add_model(step, in_tool)
        else:
            raise ConflictError(
                f'"{step.node}" acted on the conversation, and only a pipeline, an agent or an llm can be '
                "replayed doing that; write this case by hand"
            )

    def _add_model(self, step: StepRecord, in_tool: bool) -> None:
        for calls in _rounds(self._tools_of(step)):
            tools = [{"name": tool_name(call.id), "arguments": call.input or {}} for call in calls]
            self.script.append({"tools": tools})
            self._add_all(calls, in_tool=True)
            if not in_tool:  # the transcript lacks the calls that a tool makes itself
                self.tool_calls.update((tool_name(call.id), not self._succeeds(call)) for call in calls)
        output = answer_only(step.output) if isinstance(step.output, dict) else {}
        self.script.append({"text": output["json"]} if "json" in output else output.get("response") or "…")

    def _tools_of(self, model: StepRecord) -> list[StepRecord]:
        return [s for s in self._children.get(model.path, []) if s.node and not self._is_speech(s)]

    def _succeeds(self, step: StepRecord) -> bool:
        return step.status == "completed" and self._reaches_its_node(step)

    def _reaches_its_node(self, step: StepRecord) -> bool:
        """A step whose input is refused fails before its mock is asked for."""
        if (node := self._catalog.nodes.get(step.node or "")) is None or step.input is None:
            return step.input is not None
        try:
            node.check_input(dict(step.input), True)
        except InputError:
            return False
        return True

    def _is_speech(self, step: StepRecord) -> bool:
        if (node := self._catalog.nodes.get(step.node or "")) is None:
            return ":" in (step.node or "").partition("/")[0]  # as in those that a conversation adds
        return provider_kind(node) in ("stt", "tts")

    def _leads_to_operation(self, step: StepRecord) -> bool:
        return any(path.startswith(f"{step.path}/") for path in self._operations)

    def _is_live_operation(self, step: StepRecord) -> bool:
        """Whether the step changed the conversation, and is to do so again."""
        if step.status != "completed" or step.node is None:
            return False
        if (node := self._catalog.nodes.get(step.node)) is not None:
            operation = node.body.conversation_operation if isinstance(node.body, NodeType) else ""
        else:  # an entry of `tools` may be one, and is then named "owner/operation"
            operation = step.node.rpartition("/")[2]
            if operation not in _INLINE_OPERATIONS or list(step.output or ()) != ["result"]:
                return False
        return self._may_end if operation in _ENDINGS else operation in ("set", "hand_off")


def _is_wait(step: StepRecord) -> bool:
    return step.node is None and "prompt" in (step.input or ())


def _children_by_path(steps: list[StepRecord]) -> dict[str, list[StepRecord]]:
    """Group the steps under the nearest of them that encloses each, or else under ""."""
    paths, children = {step.path for step in steps}, dict[str, list[StepRecord]]()
    for step in steps:
        parent = step.path.rpartition("/")[0]
        while parent and parent not in paths:
            parent = parent.rpartition("/")[0]
        children.setdefault(parent, []).append(step)
    return children


def _rounds(calls: list[StepRecord]) -> list[list[StepRecord]]:
    """Group a model's tool calls as it made them: a round begins once the one before has ended."""
    rounds: list[list[StepRecord]] = []
    for call in calls:
        earlier = rounds[-1] if rounds else []
        if all(call.started_at >= c.started_at + timedelta(milliseconds=c.duration_ms or 0) for c in earlier):
            rounds.append([])
        rounds[-1].append(call)
    return rounds


def _mock_of(step: StepRecord) -> dict[str, Any]:
    if step.status != "completed":
        return {"$fail": step.error or "it was interrupted"}
    output = step.output if isinstance(step.output, dict) else {}
    return answer_only(output) if step.model is not None else output
