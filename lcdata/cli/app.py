"""The table of commands, and the dispatch of arguments to them."""

from cyclopts import App, CycloptsError, Parameter

from lcdata import __version__
from lcdata.cli import output
from lcdata.cli.options import CURRENT_FOLDER, ProjectFolder
from lcdata.errors import InputError

# Name -> the function under `lcdata.cli`, and its line in the help. Only the chosen module is imported.
# The function returns its exit status, or None for 0.
COMMANDS = {
    "init": ("init:init", "Start a project, or add a node to one."),
    "run": ("run:run", "Run a node."),
    "resume": ("resume:resume", "Answer a suspended run, or go on with one that crashed."),
    "retry": ("resume:retry", "Start a failed run again, from the step that failed."),
    "talk": ("talk:talk", "Talk to a voice pipeline."),
    "call": ("call:call", "Have a server call a phone number."),
    "wizard": ("wizard:wizard", "Ask the Wizard to build or question a graph, or to draft an agent."),
    "test": ("test:test", "Run the nodes' test cases."),
    "bench": ("bench:bench", "Run a node many times, and print percentiles."),
    "serve": ("serve:serve", "Serve the nodes over HTTP and WebSocket."),
    "worker": ("serve:worker", "Do the runs that a cluster's front ends hand out."),
    "mcp": ("mcp:mcp", "Serve the nodes as MCP tools, on standard input and output."),
    "generate-jwt": ("serve:generate_jwt", "Print a token for a client of the server."),
    "runs": ("runs:list_runs", "List a server's runs, or show one."),
    "conversations": ("conversations:conversations", "List a server's conversations, or show one."),
    "cancel": ("runs:cancel", "Cancel a run, or one step."),
    "list": ("describe:list_nodes", "List the nodes."),
    "show": ("describe:show", "Show a node's fields, steps and file."),
    "graph": ("describe:graph", "Draw a node's flow."),
    "knowledge": ("knowledge:knowledge", "List the knowledge graphs, show one, or undo its last change."),
    "mind": ("knowledge:mind", "Show what a Druid believes, and why."),
    "versions": ("versions:versions", "List a node's earlier versions, or go back to one."),
    "export": ("transfer:export", "Write a package, or a Redstring file."),
    "import": ("transfer:import_", "Install a package, or read a Redstring file."),
    "registry": ("registry:registry", "Find, install, update, roll back and publish packages."),
    "uninstall": ("registry:uninstall", "Remove packages, and the nodes that they brought."),
    "validate": ("checks:validate", "Check the nodes, the settings and the credentials."),
    "doctor": ("checks:doctor", "Say what the nodes lack in order to run."),
    "schema": ("describe:schema", "Print the JSON Schema of node files."),
    "version": ("app:version", "Print the version."),
}


def dispatch(arguments: list[str]) -> int:
    app = App(
        name="lcdata",
        help="A declarative engine for LLM and voice pipelines.",
        usage="lcdata [-C DIR] COMMAND",
        version=f"lcdata {__version__}",
        default_parameter=Parameter(negative=(), show_default=False),
    )
    for position, (name, (function, summary)) in enumerate(COMMANDS.items()):
        app.command(f"lcdata.cli.{function}", name=name, help=summary, sort_key=position)
    arguments = _move_project_option(arguments)
    try:
        command, bound, _ = app.parse_args(arguments, print_error=False, exit_on_error=False)
    except CycloptsError as error:
        chosen = f" {arguments[0]}" if arguments[0] in COMMANDS else ""
        raise InputError(f"{str(error).strip()} See `lcdata{chosen} --help`.") from None
    status: int | None = command(*bound.args, **bound.kwargs)
    return status or 0


def _move_project_option(arguments: list[str]) -> list[str]:
    """`-C DIR` is an option of every command, and may also stand before it, as in git."""
    first = arguments[0] if arguments else ""
    count = 2 if first in ("-C", "--project") else 1 if first.startswith(("-C", "--project=")) else 0
    if not count:
        return arguments
    if len(arguments) <= count:
        raise InputError("-C takes a folder and goes with a command, as in: lcdata -C demo list")
    end = arguments.index("--", count) if "--" in arguments[count:] else len(arguments)
    return [*arguments[count:end], *arguments[:count], *arguments[end:]]


def version(*, project: ProjectFolder = CURRENT_FOLDER) -> None:
    """Print the version."""
    output.result(f"lcdata {__version__}")
