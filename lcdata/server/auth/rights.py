"""What a token may reach. Every route and socket calls `authorize`, and none has a rule of its own.

A token reaches only what it could have started: the runs of its client, on the nodes and environments that
it allows, until it expires. `admin` lifts the limit to one client, and no other. The one exception is a wait,
which its `approvers` may see and answer in any client's run.
"""

import time

from lcdata.engine import Waiting
from lcdata.errors import AuthError, ForbiddenError, LcdataError
from lcdata.server.auth.tokens import Caller


def authorize(
    caller: Caller,
    *,
    node: str | None = None,
    env: str | None = None,
    client: str | None = None,
    admin_for: str = "",
    all_nodes_for: str = "",
) -> None:
    """Check that the caller may use `node` and `env`, and reach the runs of `client`, where each is given.

    `admin_for` names an action that needs an admin token, and `all_nodes_for` one that needs a token for
    every node. Raises AuthError if the token has expired, and ForbiddenError if it falls short.
    """
    if caller.exp is not None and caller.exp <= time.time():  # a socket can outlive its token
        raise AuthError("the token has expired")
    if admin_for and not caller.admin:
        raise ForbiddenError(f"{admin_for} needs an admin token; `lcdata generate-jwt --admin` makes one")
    if all_nodes_for and caller.nodes is not None:
        raise ForbiddenError(f"{all_nodes_for} needs a token that allows every node")
    if node is not None and caller.nodes is not None and node not in caller.nodes:
        raise ForbiddenError(f'the token does not allow the node "{node:.100}"')
    if env is not None and caller.envs is not None and env not in caller.envs:
        raise ForbiddenError(f'the token does not allow the environment "{env:.100}"')
    if client is not None and client != caller.name and not caller.sees_all_clients:
        raise ForbiddenError(f'the token does not allow the runs of the client "{client:.100}"')


def may_answer(caller: Caller, waiting: Waiting) -> bool:
    """Return whether the caller may answer a wait, in a run whose node and environment it is allowed."""
    if caller.admin or waiting.reason == "in_doubt":
        return caller.admin
    return caller.name in waiting.approvers if waiting.approvers else caller.sees_all_clients


def permits(
    caller: Caller, *, node: str | None = None, env: str | None = None, client: str | None = None
) -> bool:
    """Return whether `authorize` accepts these, for a listing that leaves out what it would refuse."""
    try:
        authorize(caller, node=node, env=env, client=client)
    except LcdataError:
        return False
    return True
