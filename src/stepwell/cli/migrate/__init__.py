"""`stepwell migrate`: rewrite a program's imports, and list what is left to do by hand."""

from __future__ import annotations

import io
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from stepwell.cli.exits import DONE, ERROR, NO
from stepwell.cli.options import Json
from stepwell.cli.output import counted, emit, note, safe, say, with_progress

if TYPE_CHECKING:
    from stepwell.cli.migrate.files import Migration


def command(
    paths: Annotated[
        list[Path],
        typer.Argument(exists=True, metavar="PATH...", help="Python files, notebooks or folders."),
    ],
    write: Annotated[bool, typer.Option("--write", help="Apply the changes.")] = False,
    as_json: Json = False,
) -> None:
    """Rewrite LangGraph imports to Stepwell's, and list each use of what Stepwell does not offer.

    Shows a diff and changes nothing, unless --write is given.

    Exit status: 0 if the rewrite is all that is needed, 1 if something is listed, 2 if a file
    could not be read or written.
    """
    from stepwell.cli.migrate.files import migrate_file
    from stepwell.cli.migrate.walk import source_files

    changed: list[Migration] = []
    listed: list[str] = []
    failed: list[dict[str, str]] = []

    def fail(path: Path, error: Exception) -> None:
        failed.append({"path": str(path), "reason": str(error)})
        note(f"{path}: not migrated: {error}")

    files = source_files(paths, fail)
    own_modules = {part.removesuffix(".py") for path in files for part in path.parts}
    for path in with_progress(files, "Files", len(files)):
        try:
            migration = migrate_file(path, own_modules)
            if migration.after != migration.before:
                if write:
                    migration.save()
                changed.append(migration)
        except (OSError, SyntaxError, ValueError) as error:
            fail(path, error)
        else:
            listed += migration.findings
    if as_json:
        names = [str(migration.path) for migration in changed]
        emit({"changed": names, "written": write, "by_hand": listed, "failed": failed})
    else:
        for migration in changed:
            say(f"Rewrote {migration.path}") if write else _show_diff(migration)
        say(
            "\n".join(
                [*listed, _summary(len(files), len(changed), len(listed), len(failed), write)]
            )
        )
    raise typer.Exit(ERROR if failed else NO if listed else DONE)


def _show_diff(migration: Migration) -> None:
    import difflib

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

        Console().print(
            Syntax(safe(diff.replace("\r\n", "\n")), "diff", theme="ansi_dark", word_wrap=True)
        )
    else:
        print(diff)


def _summary(files: int, changed: int, listed: int, failed: int, written: bool) -> str:
    parts = [
        f"{counted(files, 'file')} found",
        f"{changed} {'rewritten' if written else 'to rewrite'}",
        f"{counted(listed, 'place')} to change by hand",
    ]
    if failed:
        parts.append(f"{failed} failed")
    hint = " Add --write to apply the diff." if changed and not written else ""
    return ", ".join(parts) + "." + hint
