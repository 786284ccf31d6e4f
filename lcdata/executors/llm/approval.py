"""A person's approval of one tool call."""

from typing import Any

from lcdata.catalog import Field
from lcdata.engine import Context
from lcdata.errors import StepError
from lcdata.executors.llm.tool_keys import ListedTool

_ANSWER = {
    "approved": Field(type="boolean", required=True),
    "reason": Field(type="string", description="The model is told it, if the call is refused"),
}


async def refusal(context: Context, tool: ListedTool, arguments: dict[str, Any], shown: str) -> str | None:
    """Wait for the answer. Return None if the call may be made, and else what the model is told."""
    prompt = f'Call "{tool.name}" with {shown}?'
    try:
        answer = await context.ask(f"approve_{tool.name}", prompt, _ANSWER, tool.keys.approvers, arguments)
    except StepError as error:
        if error.code == "not_durable":  # nobody could be asked, which no model can put right
            raise
        return f"Error: this call was not approved, and was not made: {error}"
    if answer.get("approved") is True:
        return None
    reason = f" The reason: {answer['reason']}" if answer.get("reason") else ""
    return f"A person refused this call, so it was not made.{reason}"
