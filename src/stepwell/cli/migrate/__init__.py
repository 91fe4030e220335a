"""`stepwell migrate`: rewrite a program's imports, and list what is left to do by hand."""

import difflib
import io
import sys
from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli.migrate.files import Migration, migrate_file
from stepwell.cli.migrate.walk import source_files


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, metavar="PATH...", help="Python files, notebooks or folders."),
    ],
    write: Annotated[bool, typer.Option("--write", help="Apply the changes.")] = False,
) -> None:
    """Rewrite LangGraph imports to Stepwell's, and list each use of what Stepwell does not offer.

    Shows a diff and changes nothing, unless --write is given.

    Exit status: 0 if the rewrite is all that is needed, 1 if something is listed, 2 if a file
    could not be read or written.
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    count: Counter[str] = Counter()
    listed: list[str] = []

    def fail(path: Path, error: Exception) -> None:
        count["failed"] += 1
        print(f"{path}: not migrated: {error}", file=sys.stderr)

    files = source_files(paths, fail)
    own_modules = {part.removesuffix(".py") for path in files for part in path.parts}
    for path in files:
        try:
            migration = migrate_file(path, own_modules)
            if migration.after != migration.before:
                _apply(migration) if write else _show_diff(migration)
                count["changed"] += 1
        except (OSError, SyntaxError, ValueError) as error:
            fail(path, error)
        else:
            listed += migration.findings
    print(*listed, _summary(len(files), count, len(listed), write), sep="\n")
    raise typer.Exit(2 if count["failed"] else 1 if listed else 0)


def _apply(migration: Migration) -> None:
    migration.save()
    print(f"Rewrote {migration.path}")


def _show_diff(migration: Migration) -> None:
    # `str.splitlines` would also break at form feeds and Unicode separators inside strings.
    before, after = (
        list(io.StringIO(text, newline="")) for text in (migration.before, migration.after)
    )
    name = migration.path.as_posix()
    diff = "".join(
        line if line.endswith(("\n", "\r")) else line + "\n\\ No newline at end of file\n"
        for line in difflib.unified_diff(before, after, name, name)
    )
    if sys.stdout.isatty():
        from rich.console import Console
        from rich.syntax import Syntax

        Console().print(Syntax(diff, "diff", theme="ansi_dark", word_wrap=True))
    else:
        print(diff)


def _summary(files: int, count: Counter[str], listed: int, written: bool) -> str:
    parts = [
        f"{files} file{'' if files == 1 else 's'} found",
        f"{count['changed']} {'rewritten' if written else 'to rewrite'}",
        f"{listed} place{'' if listed == 1 else 's'} to change by hand",
    ]
    if count["failed"]:
        parts.append(f"{count['failed']} failed")
    hint = " Add --write to apply the diff." if count["changed"] and not written else ""
    return ", ".join(parts) + "." + hint
