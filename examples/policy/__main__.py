"""Answer a question about a long policy, with a query for each department and cited passages."""

from pathlib import Path

from examples.citing import show_sources
from examples.common import InputError, job, options, read_text, say, started

from .graph import build
from .sample import handbook

QUESTION = "我要带笔记本电脑出国出差三周，需要办理哪些手续？住宿费怎么报销？"


def main() -> None:
    parser = options("policy", __doc__)
    parser.add_argument("question", nargs="?", default=QUESTION)
    parser.add_argument("--document", type=Path, help="a text file; default: a generated sample")
    parser.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    args = parser.parse_args()
    with started(args) as app:
        source = args.document.name if args.document else "sample"
        text = read_text(args.document, args.encoding) if args.document else handbook()
        if not text.strip() or not args.question.strip():
            raise InputError("The document or the question is empty.")
        say(f"{source}: {len(text):,} characters\n{args.question}")
        inquiry = job(build(app, source, text), {"question": args.question}, of=text)
        show_sources(inquiry["findings"])


if __name__ == "__main__":
    main()
