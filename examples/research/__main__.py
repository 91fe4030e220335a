"""Search a folder of documents in rounds, and summarise the findings with their sources."""

from pathlib import Path

from examples.citing import show_sources
from examples.common import InputError, job, options, positive, read_text, say, started

from .graph import build

QUESTION = "Should the whole fleet change to electric vans?"
SUFFIXES = (".md", ".markdown", ".rst", ".txt")


def read_folder(folder: Path, encoding: str) -> dict[str, str]:
    documents, others = {}, []
    for path in sorted(folder.rglob("*")):
        name = path.relative_to(folder)
        if not path.is_file() or any(part.startswith(".") for part in name.parts):
            continue
        if path.suffix.lower() in SUFFIXES:
            documents[name.as_posix()] = read_text(path, encoding)
        else:
            others.append(name.as_posix())
    if others:
        say(f"[{len(others)} files are not {', '.join(SUFFIXES)} and were not read: {others[:5]}]")
    if not any(text.strip() for text in documents.values()):
        raise InputError(f"{folder} is not a folder with text in {', '.join(SUFFIXES)} files.")
    return documents


def main() -> None:
    parser = options("research", __doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--folder", type=Path, default=Path(__file__).with_name("documents"))
    parser.add_argument("--rounds", type=positive, default=3, help="at most; default: 3")
    parser.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    args = parser.parse_args()
    with started(args) as app:
        documents = read_folder(args.folder, args.encoding)
        say(f"{len(documents)} documents\n{args.question}")
        state = job(build(app, documents, args.rounds), {"question": args.question}, of=documents)
        show_sources(state["findings"])


if __name__ == "__main__":
    main()
