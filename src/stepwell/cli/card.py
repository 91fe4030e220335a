"""A described thread as a person reads it, and the command that takes it further."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable
from typing import Any

from rich.cells import cell_len

from stepwell.checkpoint.shown import scrubbed
from stepwell.checkpoint.steps import SHORT_ID
from stepwell.cli.options import DEFAULT_DB
from stepwell.cli.output import as_json, clipped, colour_of, counted, line, moment, say

_VALUE_LENGTH, _MESSAGES = 200, 10


def print_thread(thread: dict[str, Any], is_full: bool = False) -> None:
    def fit(text: str) -> str:
        return text if is_full else clipped(text, _VALUE_LENGTH)

    say(f"{line(thread['thread_id'])}: {thread['status']}", colour_of(thread["status"]), bold=True)
    facts = {
        "graph": thread["graph"],
        "step": f"{thread['step']} ({thread['checkpoint_id'][:SHORT_ID]})",
        "updated": moment(thread["updated_at"]),
        "next": names(thread["next"]),
        "metadata": fit(as_json(thread["metadata"])) if thread["metadata"] else "",
    }
    _print_pairs({name: text for name, text in facts.items() if text})
    chats = {name: value for name, value in thread["values"].items() if _is_chat(value)}
    if fields := {k: fit(as_json(v)) for k, v in thread["values"].items() if k not in chats}:
        say("\nState", bold=True)
        _print_pairs(fields)
    for name, messages in chats.items():
        shown = messages if is_full else messages[-_MESSAGES:]
        part = f"the last {len(shown)} of " if len(shown) < len(messages) else ""
        say(f"\n{line(name)} ({part}{counted(len(messages), 'message')})", bold=True)
        for message in shown:
            say(f"  {line(message['type']):<6}  {fit(_said(message))}")
    for error in thread["errors"]:
        say("\nError" + (f" in {line(error['node'])}" if error["node"] else ""), "red", bold=True)
        say(f"  {line(error['error'])}")
    for question in thread["questions"]:
        say(f"\nQuestion {question['id'][:SHORT_ID]} from {line(question['node'])}", bold=True)
        say(f"  {line(question['value'])}")
        if question["response_schema"]:
            schema = question["response_schema"]
            say(f"  Answer with {line(schema) if is_full else fit(line(_sketch(schema)))}")
        if question["deadline"]:
            say(f"  Answer by {moment(question['deadline'])}")


def _sketch(schema: Any) -> str:
    """A JSON schema in the shape of what it describes: {"approved": boolean, "reason"?: string}."""
    match schema:
        case {"enum": list(choices)}:
            return " | ".join(map(as_json, choices))
        case {"anyOf": list(choices)}:
            return " | ".join(map(_sketch, choices))
        case {"properties": dict(fields)}:
            marks = {name: "" if name in schema.get("required", ()) else "?" for name in fields}
            parts = (f"{as_json(name)}{marks[name]}: {_sketch(fields[name])}" for name in fields)
            return "{" + ", ".join(parts) + "}"
        case {"items": item}:
            return f"[{_sketch(item)}, ...]"
        case {"type": str(name)} | {"$ref": str(name)}:
            return name.rpartition("/")[2]
    return "any JSON"


def names(nodes: Iterable[str]) -> str:
    return ", ".join(n if count == 1 else f"{n} ×{count}" for n, count in Counter(nodes).items())


def _print_pairs(pairs: dict[str, str]) -> None:
    width = max(cell_len(line(name)) for name in pairs)
    for name, text in pairs.items():
        say(f"  {line(name)}{' ' * (width - cell_len(line(name)))}  {line(text)}")


def _is_chat(value: Any) -> bool:
    if type(value) is not list or not value:
        return False
    return all(type(one) is dict and "type" in one and "content" in one for one in value)


def _said(message: dict[str, Any]) -> str:
    calls = f" calls {as_json(message['tool_calls'])}" if message.get("tool_calls") else ""
    return (line(message["content"]) + calls).strip()


def resume_command(thread: dict[str, Any], db: str, graph: str | None) -> str:
    """Safe to paste into a shell."""
    words = ["--graph", graph] if graph else []
    if db != os.environ.get("STEPWELL_DB", DEFAULT_DB):
        words += "--db", scrubbed(db)
    if len(asked := thread["questions"]) > 1:
        words += "--question", asked[0]["id"][:SHORT_ID]
    words += ["--answer", "JSON"] if asked else []
    name = thread["thread_id"]
    words = [*words, "--", name] if name.startswith("-") else [name, *words]
    return line(shlex.join(["stepwell", "resume", *words]))
