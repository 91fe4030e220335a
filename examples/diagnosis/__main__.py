"""Diagnose a pump from a CSV file of sensor readings, and dispatch parts once approved."""

from pathlib import Path

from examples.common import ask, confirm, job, options, read_text, say, started
from stepwell.models import chat_model

from .graph import build
from .sensors import summarise


def answer(question: dict):
    return (confirm if question["to"] == "engineer" else ask)(question["text"])


def main() -> None:
    parser = options("diagnosis", __doc__)
    parser.add_argument("file", type=Path, nargs="?", default=Path(__file__).with_name("pump.csv"))
    parser.add_argument("--second-model", help="for the cross-check; default: the same model")
    parser.add_argument("--warehouse", type=Path, default="warehouse.db")
    parser.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    parser.add_argument("--time-format", help="for strptime, if the year does not come first")
    args = parser.parse_args()
    with started(args) as app:
        sensors = summarise(read_text(args.file, args.encoding), args.time_format)
        for name, trend in sensors.items():
            say(f"{name}: {trend}")
        if not args.second_model:
            say("[no --second-model, so a cross-check asks the same model again]")
        second = chat_model(args.second_model, max_tokens=args.reply_tokens)
        job(build(app, second, args.warehouse), {"sensors": sensors}, answer)


if __name__ == "__main__":
    main()
