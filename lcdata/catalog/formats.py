"""The keys of a node file, as written. The loader and the JSON Schema for editors both follow these."""

from typing import Annotated, Any

from msgspec import Meta, Struct, field

from lcdata.catalog.conversation import ConversationKeys
from lcdata.catalog.fields import Field
from lcdata.catalog.triggers import TriggerKeys
from lcdata.config.durations import Duration


def about(text: str) -> Meta:
    """Return the annotation that describes a key in the JSON Schema."""
    return Meta(description=text)


Durable = Annotated[bool, about("Journal each step, so that a run goes on after a crash")]


class LimitKeys(Struct, kw_only=True):
    timeout: Annotated[Duration | None, about("How long one attempt may take")] = None
    retry_count: Annotated[
        Annotated[int, Meta(ge=0, le=1000)] | None, about("How often a transient fault is retried")
    ] = None
    retry_delay: Annotated[Duration | None, about("The wait before the first retry; it doubles")] = None
    max_cost: Annotated[
        Annotated[float, Meta(gt=0)] | None, about("What one call may cost, in US dollars")
    ] = None


class HandlerKeys(LimitKeys, kw_only=True):
    node: str
    input: Annotated[dict[str, Any], about("Inputs besides error and step_id")] = {}


class WaitKeys(Struct, kw_only=True):
    prompt: Annotated[str, about("A template for the question")] = ""
    input: Annotated[
        dict[str, str | Field], about("The fields of the answer, which is the step's output")
    ] = {}
    approvers: Annotated[list[str], about("The clients who may answer; else admins")] = []


class StepKeys(LimitKeys, kw_only=True):
    id: Annotated[str, about("Later steps read this step's output as .<id>")] = ""
    description: str = ""
    when: Annotated[str | bool | None, about("A template; the step is skipped if it is false")] = field(
        default=None, name="if"
    )
    on_error: Annotated[str | HandlerKeys | None, about("A node whose output replaces a failure")] = None
    on_cancel: Annotated[
        str | HandlerKeys | None, about("A node that cleans up after a cancel or a timeout")
    ] = None
    overlap: Annotated[bool, about("Start on the text of the step before, while it is written")] = True

    node: Annotated[str | None, about("The node to call")] = None
    input: Annotated[dict[str, Any] | None, about("Its input; strings are templates")] = None
    switch: Annotated[str | None, about("A template whose value picks one of the cases")] = None
    cases: "dict[str, StepKeys] | None" = None
    parallel: "Annotated[list[StepKeys] | None, about('Branches that run at the same time')]" = None
    race: "Annotated[list[StepKeys] | None, about('Branches of which the first success wins')]" = None
    concurrency: Annotated[Annotated[int, Meta(ge=0)] | None, about("How many may run at once")] = None
    loop: "LoopKeys | None" = None
    map: "MapKeys | None" = None
    steps: "Annotated[list[StepKeys] | None, about('Steps that run in order')]" = None
    output: Annotated[dict[str, Any] | None, about("The output of steps; else the last step's")] = None
    wait: Annotated[WaitKeys | None, about("Suspend the run until a person answers")] = None
    sleep: Annotated[str | float | None, about("Suspend the run for this long; it may be a template")] = None


class LoopKeys(Struct, kw_only=True):
    max_iterations: Annotated[int, Meta(ge=1)]
    steps: list[StepKeys]
    until: Annotated[str | bool | None, about("A template; the loop ends when it is true")] = None


class MapKeys(StepKeys, kw_only=True):
    over: Annotated[Any, about("The list, or a template that gives it")]
    name: Annotated[str, about("What templates call the current item")] = field(default="item", name="as")
    collect_as: Annotated[str, about("Later steps read the results under this name")] = ""


class CommonKeys(LimitKeys, kw_only=True):
    type: str
    name: Annotated[str, about("The same as the folder's name")] = ""
    description: str = ""
    idempotent: Annotated[bool, about("Running it twice does no harm")] = False
    input: dict[str, str | Field] = {}
    conversation: Annotated[ConversationKeys | None, about("Makes the node a voice agent")] = None
    triggers: Annotated[list[TriggerKeys], about("Webhooks and schedules that start it")] = []


class NodeKeys(CommonKeys, kw_only=True):
    """A node type's own keys extend these."""

    output: dict[str, str | Field] = {}


class PipelineKeys(CommonKeys, kw_only=True):
    durable: Durable = False
    steps: list[StepKeys]
    output: Annotated[dict[str, Any] | None, about("Templates; else every step's output")] = None
