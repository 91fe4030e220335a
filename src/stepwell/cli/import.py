"""`stepwell import`: bring threads from an export, or from LangGraph's database."""

import sys
from typing import Annotated

import typer

from stepwell.cli.moving import report
from stepwell.cli.options import DEFAULT_DB, Json, Threads
from stepwell.cli.output import with_progress
from stepwell.cli.project import spec_of
from stepwell.cli.stores import in_bulk, open_store


def command(
    file: Annotated[
        str | None, typer.Argument(metavar="[FILE]", help="An export, or - for standard input.")
    ] = None,
    langgraph: Annotated[
        str | None,
        typer.Option("--from-langgraph", metavar="URL", help="postgresql://... or a SQLite file."),
    ] = None,
    graphs: Annotated[
        list[str] | None,
        typer.Option("--graph", "-g", metavar="GRAPH", help="A migrated graph. Repeatable."),
    ] = None,
    threads: Threads = None,
    to: Annotated[
        str,
        typer.Option(
            "--to", "--db", envvar="STEPWELL_DB", metavar="DB", help="The store to bring them to."
        ),
    ] = DEFAULT_DB,
    as_json: Json = False,
) -> None:
    """Bring threads from a file of `stepwell export`, or from a LangGraph saver's database.

    A thread arrives whole or not at all, and replaces no other. Run the command again to go on
    after a stop. --graph and --thread go with --from-langgraph.

    To encrypt what is stored, set STEPWELL_ENCRYPTION_KEY.

    Exit status: 0 if every thread is there, 1 if one is not, 2 if the import could not go on.
    """
    if (file is None) == (langgraph is None):
        raise typer.BadParameter("give either FILE or --from-langgraph URL.")
    if file is not None and (graphs or threads):
        raise typer.BadParameter("--graph and --thread go with --from-langgraph, not with FILE.")
    if langgraph is None:
        raise typer.Exit(_from_file(str(file), to, as_json))
    raise typer.Exit(_from_langgraph(langgraph, to, graphs or [], threads or [], as_json))


def _from_file(path: str, to: str, as_json: bool) -> int:
    from stepwell.transfer.importing import Export

    with sys.stdin.buffer if path == "-" else open(path, "rb") as file:
        export = Export(file)
        with open_store(to, create=True) as saver, in_bulk(saver):
            return report(export.import_to(saver), "imported", as_json)


def _from_langgraph(url: str, to: str, specs: list[str], threads: list[str], as_json: bool) -> int:
    from stepwell.cli.graphs import load_graph, program_output
    from stepwell.transfer.from_langgraph import Program, Source, bring_threads

    with program_output():
        loaded = [load_graph(spec_of(spec)) for spec in specs]
    program = Program([graph for _, graph in loaded], [module for module, _ in loaded])
    with Source(url) as source:
        if source.is_file(to):
            raise ValueError("--to is the source's own file, which is only read. Give another.")
        found = threads or with_progress(source.thread_of_each_checkpoint(), "Checkpoints listed")
        ids = list(dict.fromkeys(found))
        with open_store(to, create=True) as saver, in_bulk(saver):
            return report(bring_threads(source, saver, ids, program), "imported", as_json, len(ids))
