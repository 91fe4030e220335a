"""The `stepwell` command line.

To add a command, write a module here that defines `command`, a Typer-style function, and list it
in `COMMANDS`.
"""

import sys
from importlib import import_module

import typer

COMMANDS = {
    "serve": "Serve graphs over HTTP, to LangGraph's clients.",
    "worker": "Execute a server's runs from Temporal.",
    "migrate": "Move a LangGraph program to Stepwell.",
    "export": "Write threads to JSON Lines.",
    "import": "Bring threads from an export, or from LangGraph's database.",
    "check": "Tell which stored threads a graph could not resume.",
    "backtest": "Replay stored threads with some nodes or rules replaced.",
    "case": "Turn a recorded thread into a pytest case.",
}


def _root() -> None:
    """A fast, durable runtime for stateful LLM workflows."""


def _not_loaded() -> None:
    """Holds a command's place in `--help`, which needs its summary but not its imports."""


def main(args: list[str] | None = None) -> None:
    """Run the command line, and exit with the command's status."""
    args = sys.argv[1:] if args is None else args
    # Help drawn by Rich would take longer than all the rest of the start-up.
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_root)
    for name, summary in COMMANDS.items():
        command = import_module(f"{__name__}.{name}").command if name in args else _not_loaded
        app.command(name, short_help=summary)(command)
    app(args, prog_name="stepwell")
