"""`stepwell new`."""

import shlex
from pathlib import Path
from typing import Annotated

import typer

from stepwell.cli.options import Json, new_file
from stepwell.cli.output import emit, say

# A file's name there ends in .in if git or pytest would otherwise act on it.
_STARTER = Path(__file__).with_name("starter")


def command(
    folder: Annotated[Path, typer.Argument(metavar="FOLDER", help="It is made if need be.")],
    as_json: Json = False,
) -> None:
    """Make a starter project: a refund workflow that pauses for approval, with its tests.

    No file is replaced.
    """
    sources = sorted(path for path in _STARTER.iterdir() if path.is_file())
    targets = [new_file(folder / path.name.removesuffix(".in")) for path in sources]
    folder.mkdir(parents=True, exist_ok=True)
    for source, target in zip(sources, targets, strict=True):
        target.touch(0o600 if target.name == ".env" else 0o666)
        target.write_bytes(source.read_bytes())
    if as_json:
        emit({"folder": str(folder), "files": [path.name for path in targets]})
        return
    say(f"Made {', '.join(path.name for path in targets)} in {folder}. Try it:\n")
    say(f"  cd {shlex.quote(str(folder))}")
    say("""  stepwell run --thread order-1 --input '{"customer": "Mei", "amount": 250}'""")
    say("  stepwell inbox")
    say("""  stepwell resume order-1 --answer '{"approved": true}'""")
