"""Assess loan applications, ask for proof of income where it is needed, and keep every step."""

import argparse
import csv
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
from decimal import Decimal
from pathlib import Path

from stepwell.backtest import backtest
from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.errors import ConcurrencyError, StorageError, UnknownInterruptError
from stepwell.graph.state import CompiledStateGraph
from stepwell.rules import RulesError
from stepwell.types import Command, StateSnapshot

from .graph import RULES, build, stressed_risk
from .reading import InputError, money, read_applications

SAMPLE = Path(__file__).with_name("applications.csv")


def apply(graph: CompiledStateGraph, args: argparse.Namespace) -> None:
    applications = read_applications(args.file, args.encoding)
    if not applications:
        raise InputError(f"{args.file} has a header but no applications.")
    for application in applications:
        thread = application.application_id
        before = graph.get_state(thread)
        if before.interrupts or "decision" in before.values:
            print(f"{thread}: already on file, {status(before)}; this row was not used")
            continue
        # A thread with work left was cut short. With no input it goes on from where it stopped.
        graph.invoke(None if before.next else {"application": application}, thread, on_busy="wait")
        report(thread, graph.get_state(thread))


def answer(graph: CompiledStateGraph, args: argparse.Namespace) -> None:
    before = on_file(graph, args.id)
    if not before.interrupts:
        raise InputError(f"{args.id} has no open question: it is {status(before)}.")
    graph.invoke(Command(resume={before.interrupts[0].id: args.income}), args.id)
    report(args.id, graph.get_state(args.id))


def expire(graph: CompiledStateGraph, args: argparse.Namespace) -> None:
    while threads := graph.due_threads():
        for thread in threads:
            graph.invoke(None, thread, on_busy="wait")
            report(thread, graph.get_state(thread))


def history(graph: CompiledStateGraph, args: argparse.Namespace) -> None:
    on_file(graph, args.id)
    for entry in graph.get_audit_trail(args.id):
        print(f"{entry.at:%F %T}  step {entry.step:>2}  {', '.join(entry.nodes) or entry.source}")
        for asked in entry.answers:
            print(f"    {asked.question} {'No answer.' if asked.timed_out else asked.answer}")
        for why in entry.why:
            if "rule" in why:
                print(f"    {why['reason']} (rules {why['rules_version']})")


def try_new_model(graph: CompiledStateGraph, args: argparse.Namespace) -> None:
    # The `live` nodes have no side effects, so a new path may run them. Others give their record.
    results = backtest(graph, nodes={"risk": stressed_risk}, live=["decide", "approve", "reject"])
    changed = [result for result in results if result.decisions or result.stopped]
    print(f"With the stressed risk model, {len(changed)} of {len(results)} would go another way.")
    for result in changed:
        print(result)


def demo(database: Path) -> None:
    for suffix in ("", "-wal", "-shm"):
        Path(f"{database}{suffix}").unlink(missing_ok=True)
    sample = str(SAMPLE.relative_to(Path.cwd()) if SAMPLE.is_relative_to(Path.cwd()) else SAMPLE)
    for command in (
        ["apply", sample],
        ["answer", "L-1002", "138000"],
        ["history", "L-1002"],
        ["backtest"],
        ["apply", sample],
    ):
        words = ["-m", __package__, *command, "--db", str(database)]
        print("\n$ python", *words, flush=True)
        subprocess.run([sys.executable, *words], check=True)
    # The command is beside this Python, which need not be on the PATH.
    script = Path(sysconfig.get_path("scripts"), "stepwell")
    name = "stepwell" if shutil.which("stepwell") == str(script) else os.path.relpath(script)
    print("\nTo see these threads in your browser:")
    print(shlex.join([name, "inspect", str(database)]))


def on_file(graph: CompiledStateGraph, thread: str) -> StateSnapshot:
    snapshot = graph.get_state(thread)
    if snapshot.created_at is None:
        raise InputError(f"No application has the id {thread!r}. Check the id, and --db.")
    return snapshot


def status(snapshot: StateSnapshot) -> str:
    unfinished = "waiting for proof of income" if snapshot.interrupts else "being assessed"
    return snapshot.values.get("decision", unfinished)


def report(thread: str, snapshot: StateSnapshot) -> None:
    application = snapshot.values["application"]
    print(f"{thread}: {status(snapshot)} ({application.amount:,.2f} for {application.purpose})")
    for finding in snapshot.values["findings"]:
        print(f"    {finding.agent:<10}  {finding.verdict:<11}  {finding.reason}")
    for question in snapshot.interrupts:
        print(f"    {question.value} Reply by {question.deadline:%F}: answer {thread} AMOUNT")


def income(text: str) -> Decimal:
    try:
        return money(text)
    except InputError as error:
        raise argparse.ArgumentTypeError(f"{text!r}: {error}") from None


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog=f"python -m {__package__}", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)

    def command(name: str, help: str) -> argparse.ArgumentParser:
        added = commands.add_parser(name, help=help, description=help)
        added.add_argument("--db", type=Path, default="loans.db", help="default: %(default)s")
        added.add_argument("--rules", type=Path, default=RULES, help="default: the example's")
        return added

    applying = command("apply", "Assess each new application in a CSV file.")
    applying.add_argument("file", type=Path)
    applying.add_argument("--encoding", default="utf-8-sig", help="default: UTF-8")
    answering = command("answer", "Give the annual income that an applicant has proved.")
    answering.add_argument("id")
    answering.add_argument("income", type=income)
    command("expire", "Reject the applications whose proof of income is overdue.")
    command("history", "List an application's steps, oldest first.").add_argument("id")
    command("backtest", "Replay the applications on file with a new risk model. None is changed.")
    commands.add_parser("demo", help="Show the commands on the sample, in a fresh demo.db.")
    return parser.parse_args()


def main() -> None:
    args = parse()
    sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show Chinese.
    if args.command == "demo":
        return demo(Path("demo.db"))
    commands = {"apply": apply, "answer": answer, "expire": expire, "history": history}
    run = {**commands, "backtest": try_new_model}[args.command]
    refusals = (ConcurrencyError, RulesError, StorageError, UnknownInterruptError)
    try:
        with SqliteSaver.from_conn_string(str(args.db)) as saver:
            return run(build(args.rules).compile(saver, name="loan_approval"), args)
    except (InputError, OSError, csv.Error, *refusals) as error:
        sys.exit(f"error: {error}")


if __name__ == "__main__":
    main()
