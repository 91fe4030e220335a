"""Write an architecture document for a directory within a budget, then take questions on it."""

from pathlib import Path

from examples.common import InputError, chat, job, options, positive, say, started

from .graph import architect, guide
from .scan import scan

SAMPLE = Path(__file__).parents[1] / "loan_approval"


def main() -> None:
    parser = options("codebase", __doc__)
    parser.add_argument("directory", type=Path, nargs="?", default=SAMPLE)
    parser.add_argument("--out", type=Path, default="architecture.md", help="kept if it exists")
    parser.add_argument("--budget", type=positive, default=200_000, help="the document's tokens")
    args = parser.parse_args()
    with started(args) as app:
        # Held back: the call that crosses the survey's limit, and the one that writes.
        reserve = 2 * (args.prompt_tokens + args.reply_tokens)
        if args.budget <= reserve:
            raise InputError(f"--budget must be over {reserve}. Or lower --prompt-tokens.")
        if not args.out.parent.is_dir():
            raise InputError(f"There is no folder {args.out.parent} for --out.")
        files, remarks = scan(args.directory)
        say(f"{len(files)} files")
        for name, remark in remarks.items():
            say(f"[{name}: {remark}]")
        if args.out.exists():
            say(f"[{args.out} exists and is kept; delete it to have it written again]")
        else:
            survey = job(architect(app, files, args.budget - reserve), {"notes": {}}, of=files)
            args.out.write_text(survey["document"] + "\n", "utf-8")
            say(f"Wrote {args.out}.")
        chat(guide(app, files), str(args.directory.resolve()), "Ask about the code.")


if __name__ == "__main__":
    main()
