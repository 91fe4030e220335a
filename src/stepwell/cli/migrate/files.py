"""Migrating one file, a module or a notebook."""

import os
import shutil
import tempfile
import tokenize
from collections.abc import Container
from dataclasses import dataclass
from pathlib import Path

from stepwell.cli.migrate import notebook
from stepwell.cli.migrate.checks import CLUES, check
from stepwell.cli.migrate.names import OLD, Names
from stepwell.cli.migrate.rewrite import rewrite
from stepwell.cli.migrate.source import Source


@dataclass(frozen=True)
class Migration:
    path: Path
    encoding: str
    before: str
    after: str
    findings: list[str]

    def save(self) -> None:
        """Replace the file in one step, so that a full disk or a crash cannot truncate it."""
        target = self.path.resolve()
        if not os.access(target, os.W_OK):
            raise PermissionError("the file is read-only")
        with tempfile.TemporaryDirectory(dir=target.parent, prefix=".stepwell-") as folder:
            draft = Path(folder, target.name)
            draft.write_bytes(self.after.encode(self.encoding))
            shutil.copymode(target, draft)
            draft.replace(target)


def migrate_file(path: Path, own_modules: Container[str]) -> Migration:
    """Work out a file's new text. `own_modules` are the project's, so not third-party packages."""
    data = path.read_bytes()
    try:
        encoding, _ = tokenize.detect_encoding(iter(data.splitlines(keepends=True)).__next__)
        text = data.decode(encoding)
        if "\0" in text:
            raise SyntaxError("it holds NUL bytes")
    except (SyntaxError, UnicodeDecodeError) as error:
        raise ValueError(f"Python cannot read it as text ({error}); save it as UTF-8") from error
    if not any(clue in text for clue in CLUES):
        return Migration(path, encoding, text, text, [])
    migrate = _migrate_notebook if path.suffix.lower() == ".ipynb" else _migrate_module
    after, findings = migrate(text, own_modules)
    return Migration(path, encoding, text, after, [f"{path}:{each}" for each in findings])


def _migrate(sources: list[Source], own_modules: Container[str]) -> None:
    names = Names(sources)
    rewrite(sources, names)
    for source in sources:
        check(source, names, own_modules)


def _migrate_module(text: str, own_modules: Container[str]) -> tuple[str, list[str]]:
    try:
        source = Source(text)
    except SyntaxError as error:
        raise ValueError(f"line {error.lineno} is not valid in this Python: {error.msg}") from error
    _migrate([source], own_modules)
    return source.edited(), [f"{line}: {message}" for line, message in sorted(source.findings)]


def _migrate_notebook(text: str, own_modules: Container[str]) -> tuple[str, list[str]]:
    sources: dict[notebook.CodeCell, Source] = {}
    findings: list[tuple[int, int, str]] = []
    for cell in notebook.code_cells(text):
        try:
            sources[cell] = cell.parse()
        except SyntaxError as error:
            # Notebooks often hold a broken cell, or one in another language; the rest still run.
            if OLD in cell.code and not cell.code.lstrip().startswith(("%%bash", "%%sh")):
                findings.append((cell.number, error.lineno or 1, f"cell left as is: {error.msg}"))
    _migrate(list(sources.values()), own_modules)
    changed = {}
    for cell, source in sources.items():
        findings += [(cell.number, *finding) for finding in source.findings]
        if (code := source.edited()) != cell.code:
            changed[cell] = code
    listed = [f"cell {cell}:{line}: {message}" for cell, line, message in sorted(findings)]
    return notebook.with_code(text, changed), listed
