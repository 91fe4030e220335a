"""Finding the user's own source files."""

from collections.abc import Callable, Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

_SUFFIXES = {".py", ".pyi", ".pyw", ".ipynb"}
_FOREIGN_FOLDERS = {"__pycache__", "node_modules", "site-packages", "dist-packages"}
_ENVIRONMENT_MARKS = ("pyvenv.cfg", "conda-meta")

# Each .gitignore in force, outermost first, with the path from its folder to the current one.
_Rules = list[tuple[str, GitIgnoreSpec]]
_OnError = Callable[[Path, Exception], None]


def source_files(paths: list[Path], on_error: _OnError) -> list[Path]:
    """The files to migrate, each once. A path named outright is taken even if it is ignored."""
    found: dict[Path, Path] = {}
    for path in paths:
        for file in _walk(path, _inherited_rules(path), on_error) if path.is_dir() else [path]:
            found.setdefault(file.resolve(), file)
    return list(found.values())


def _walk(folder: Path, rules: _Rules, on_error: _OnError) -> Iterator[Path]:
    try:
        rules = rules + _rules_of(folder, "")
        # A link may lead out of the project; if it leads inside, its target is visited anyway.
        entries = sorted(entry for entry in folder.iterdir() if not entry.is_symlink())
        for entry in entries:
            name = entry.name
            if entry.is_dir():
                if not _ignored(name + "/", rules) and not _foreign(entry):
                    inner = [(f"{prefix}{name}/", spec) for prefix, spec in rules]
                    yield from _walk(entry, inner, on_error)
            elif entry.suffix.lower() in _SUFFIXES and not _ignored(name, rules):
                yield entry
    except OSError as error:
        on_error(folder, error)


def _foreign(folder: Path) -> bool:
    return (
        folder.name.startswith(".")
        or folder.name in _FOREIGN_FOLDERS
        or any(any(folder.glob(mark)) for mark in _ENVIRONMENT_MARKS)
    )


def _ignored(name: str, rules: _Rules) -> bool:
    verdicts = (spec.check_file(prefix + name).include for prefix, spec in reversed(rules))
    return next((verdict for verdict in verdicts if verdict is not None), False)


def _rules_of(folder: Path, prefix: str) -> _Rules:
    file = folder / ".gitignore"
    if not file.is_file():
        return []
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    return [(prefix, GitIgnoreSpec.from_lines(lines))]


def _inherited_rules(folder: Path) -> _Rules:
    """The rules from above `folder` in its repository, less any that would hide all of it."""
    folder = folder.resolve()
    rules: _Rules = []
    for above in (folder, *folder.parents):
        if above != folder:
            rules = _rules_of(above, folder.relative_to(above).as_posix() + "/") + rules
        if (above / ".git").exists():
            return [(prefix, spec) for prefix, spec in rules if not spec.match_file(prefix)]
    return []
