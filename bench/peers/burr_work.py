"""A chain in Burr, by its synchronous API, which is its faster one. Building the application is not timed."""

import asyncio

from burr.core import ApplicationBuilder, State, action
from sampling import SIZE, sample


@action(reads=["text"], writes=["text"])
def copy(state: State) -> State:
    return state.update(text=state["text"])


names = [f"s{n}" for n in range(SIZE)]
app = (
    ApplicationBuilder()
    .with_actions(**dict.fromkeys(names, copy))
    # The last leads back to the first, so that one application serves every run.
    .with_transitions(*zip(names, [*names[1:], names[0]], strict=True))
    .with_state(text="x")
    .with_entrypoint(names[0])
    .build()
)


async def chain() -> tuple[str, str]:
    last, _, state = app.run(halt_after=names[-1:])
    return last.name, state["text"]


asyncio.run(sample(chain, (names[-1], "x")))
