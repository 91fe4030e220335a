"""The `stepwell` command line.

To add a command, write a module here that defines `command`, a Typer-style function, and list it
in `COMMANDS`. It imports the rest of Stepwell only when it is called, so that `--help` is quick.
"""

import io
import os
import sys
from collections.abc import Callable
from importlib import import_module

import typer

from stepwell.cli.exits import plain_errors

COMMANDS = {
    "new": "Make a starter project.",
    "run": "Run a graph on an input.",
    "resume": "Answer a thread's question, or go on after a stop.",
    "fork": "Start a branch from an earlier step of a thread.",
    "cancel": "End an unfinished thread, and undo its work.",
    "threads": "List threads.",
    "inbox": "List the questions that wait for an answer.",
    "show": "Show a thread's state, questions and errors.",
    "history": "List a thread's steps.",
    "diff": "Show what changed between two steps.",
    "audit": "Tell who did what in a thread, when and why.",
    "draw": "Draw a graph.",
    "inspect": "Look at a store's threads in a browser.",
    "serve": "Serve graphs over HTTP, with the inspector.",
    "worker": "Execute a server's runs from Temporal.",
    "check": "Tell which stored threads a graph could not resume.",
    "backtest": "Replay stored threads with some nodes or rules replaced.",
    "case": "Turn a recorded thread into a pytest case.",
    "prune": "Drop old steps, or whole threads.",
    "export": "Write threads to JSON Lines.",
    "import": "Bring threads from an export, or from LangGraph's database.",
    "migrate": "Move a LangGraph program to Stepwell.",
}
_CONTEXT = {"help_option_names": ["-h", "--help"], "max_content_width": 100}


def _root(
    context: typer.Context,
    version: bool = typer.Option(False, "--version", help="Show the version and exit."),
) -> None:
    """A fast, durable runtime for stateful LLM workflows. To begin: stepwell new my-project"""
    if version:
        from importlib import metadata

        print("stepwell", metadata.version("stepwell"))
        raise typer.Exit
    if context.invoked_subcommand not in ("new", "migrate"):
        from stepwell.cli.project import load_environment

        load_environment()


def _not_loaded() -> None:
    """Holds a command's place in `--help`, which needs its summary but not its imports."""


def main(args: list[str] | None = None) -> None:
    """Run the command line, and exit with the command's status."""
    args = sys.argv[1:] if args is None else args
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    if args[1:] in (["-h"], ["--help"]) and (name := args[0]) in COMMANDS:
        # Reading the options of `stepwell` itself loads pydantic, which doubles the time.
        alone = _app(add_completion=False)
        alone.command(context_settings=_CONTEXT)(_load(name))
        alone(args[1:], prog_name=f"stepwell {name}")
    # A shell that asks for completions passes the line so far in one of these.
    typed = " ".join(os.environ.get(name, "") for name in ("COMP_WORDS", "_TYPER_COMPLETE_ARGS"))
    words, app = {*args, *typed.split()}, _app(add_completion=True)
    app.callback(invoke_without_command=True, no_args_is_help=True)(plain_errors()(_root))
    for name, summary in COMMANDS.items():
        app.command(name, short_help=summary)(_load(name) if name in words else _not_loaded)
    app(args, prog_name="stepwell")


def _load(name: str) -> Callable[..., None]:
    command: Callable[..., None] = import_module(f"{__name__}.{name}").command
    return plain_errors()(command)


def _app(add_completion: bool) -> typer.Typer:
    # Help drawn by Rich would take longer than all the rest of the start-up.
    return typer.Typer(
        add_completion=add_completion,
        context_settings=_CONTEXT,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
