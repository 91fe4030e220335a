"""The files of a project that a model may read."""

import re
from collections.abc import Iterator
from pathlib import Path

from pathspec import GitIgnoreSpec

from examples.common import MOST_BYTES, InputError

MOST_FILE_BYTES = 500_000
NEVER = GitIgnoreSpec.from_lines(
    [".git", ".hg/", ".svn/", ".venv/", "node_modules/", "__pycache__/", "*.lock", "*-lock.*"]
)
SECRET_FILES = GitIgnoreSpec.from_lines(
    """.env* *.env .netrc .npmrc .pypirc .pgpass .htpasswd .git-credentials .ssh/ .aws/ .kube/
    .docker/ id_rsa* id_dsa* id_ecdsa* id_ed25519* *.pem *.key *.p12 *.pfx *.jks *.tfstate* *.tfvars
    credentials credentials.* secrets/ secret.* secrets.* kubeconfig""".split()  # noqa: SIM905
)
PRIVATE_KEY = re.compile(r"-----BEGIN [A-Z ]*PRIVATE KEY")
NAMED = (
    r"(?i:passw(?:or)?d|pwd|secret|token(?!s|iz)|(?:api|access|private)[_-]?key|密码|密钥)\w{0,20}"
)
# Each pattern's first group stays, and the rest of its match is hidden.
SECRETS = [
    re.compile(
        r"\b()(?:sk-|sk_live_|gh[pousr]_|github_pat_|glpat-|xox\w-|AKIA|AKID|AIza|LTAI|eyJ)[\w.-]{12,}"
    ),
    re.compile(r"(://[^\s:/@]{0,100}:)[^\s/@]{1,200}(?=@)"),
    re.compile(rf"""({NAMED}["']?\]?(?:: ?\w+)? *(?:=>|:=|[:=：]) *["'`])[^"'`\n]+"""),
]
# In settings, unlike in code, a bare word after the name is the secret itself.
BARE_SECRET = re.compile(rf"""({NAMED} *[:=：] *)[^\s"'].*""")
CODE = (".py", ".js", ".jsx", ".ts", ".tsx", ".go", ".rs", ".java", ".kt", ".c", ".cpp", ".cs")

Rules = list[tuple[Path, GitIgnoreSpec]]


def scan(root: Path) -> tuple[dict[str, str], dict[str, str]]:
    """The text of each file, and for each file that was left out or changed, why."""
    if not (root := root.resolve()).is_dir():
        raise InputError(f"{root} is not a directory.")
    files, remarks, size = {}, {}, 0
    for path in _walk(root, _rules_above(root)):
        name = path.relative_to(root).as_posix()
        try:
            text = _read(path, name)
        except (InputError, OSError) as why:
            remarks[name] = f"left out: {why}"
            continue
        files[name] = text
        for pattern in SECRETS if path.suffix in CODE else [*SECRETS, BARE_SECRET]:
            files[name] = pattern.sub(r"\1[hidden]", files[name])
        if files[name] != text:
            remarks[name] = "what looks like a secret was hidden"
        if (size := size + len(text)) > MOST_BYTES:
            raise InputError(f"{root} has over {MOST_BYTES >> 20} MB of text. Give a part of it.")
    if not files:
        raise InputError(f"{root} has no source files that may be read.")
    return files, remarks


def _read(path: Path, name: str) -> str:
    if path.is_symlink() or not path.is_file():
        raise InputError("a link or a special file")
    if SECRET_FILES.match_file(name.lower()):
        raise InputError("may hold secrets")
    if path.stat().st_size > MOST_FILE_BYTES:
        raise InputError("too large")
    try:
        text = path.read_text("utf-8-sig")
    except UnicodeError:
        text = "\0"
    if "\0" in text:
        raise InputError("binary, or not UTF-8")
    if PRIVATE_KEY.search(text):
        raise InputError("holds a private key")
    return text


def _walk(folder: Path, rules: Rules) -> Iterator[Path]:
    rules = rules + _rules(folder, ".gitignore")
    for path in sorted(folder.iterdir()):
        slash = "/" if path.is_dir() and not path.is_symlink() else ""
        if not NEVER.match_file(path.name + slash) and not _is_ignored(path, slash, rules):
            yield from _walk(path, rules) if slash else [path]


def _is_ignored(path: Path, slash: str, rules: Rules) -> bool:
    """As in git, the nearest file that has a rule for the path decides."""
    for base, spec in reversed(rules):
        verdict = spec.check_file(path.relative_to(base).as_posix() + slash).include
        if verdict is not None:
            return verdict
    return False


def _rules(folder: Path, name: str) -> Rules:
    if not (file := folder / name).is_file():
        return []
    lines = file.read_text("utf-8-sig", "surrogateescape").splitlines()
    try:
        return [(folder, GitIgnoreSpec.from_lines(lines))]
    except ValueError as error:
        raise InputError(f"{file}: {error}") from None


def _rules_above(root: Path) -> Rules:
    rules: Rules = []
    for folder in (root, *root.parents):
        if folder != root:
            rules = _rules(folder, ".gitignore") + rules
        if (folder / ".git").exists():
            return _rules(folder, ".git/info/exclude") + rules
    return []
