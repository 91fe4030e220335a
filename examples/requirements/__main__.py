"""Ask about a request until it is clear, then have a team write its specification."""

from pathlib import Path

from examples.common import InputError, job, options, positive, say, started

from .graph import build

REQUEST = "We need a way for staff to book meeting rooms."


def main() -> None:
    parser = options("requirements", __doc__)
    parser.add_argument("request", nargs="?", default=REQUEST)
    parser.add_argument("--out", type=Path, default="specification.md", help="a new file")
    parser.add_argument("--turns", type=positive, default=6, help="the team's cap; default: 6")
    parser.add_argument("--drafts", type=positive, default=3, help="the writer's cap; default: 3")
    args = parser.parse_args()
    with started(args) as app:
        if args.out.exists() or not args.out.parent.is_dir():
            raise InputError(f"{args.out} exists already, or its folder does not. Change --out.")
        if not args.request.strip():
            raise InputError("The request is empty.")
        say(args.request)
        project = job(build(app, args.turns, args.drafts), {"request": args.request})
        args.out.write_text(project["draft"] + "\n", "utf-8")
        verdict = (
            "approved it" if project["approved"] else f"did not approve: {project['feedback']}"
        )
        say(f"Wrote {args.out}. The critic {verdict}")


if __name__ == "__main__":
    main()
