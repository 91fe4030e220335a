"""What the applications that use a model share: options, the terminal, and running a graph."""

import argparse
import hashlib
import re
import sqlite3
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, count
from pathlib import Path
from typing import Any

from langchain_core.exceptions import (
    LangChainException,
    ModelInvalidRequestError,
    ModelRefusalError,
)
from langchain_core.messages import AIMessage, BaseMessage

from stepwell.checkpoint.sqlite import SqliteSaver
from stepwell.config import get_stream_writer
from stepwell.context import BudgetError, assemble
from stepwell.errors import BudgetExceededError, ConcurrencyError, StorageError
from stepwell.graph.state import CompiledStateGraph
from stepwell.models import ChatModel, ModelConfigError, chat_model
from stepwell.types import Command

MOST_BYTES = 50 * 2**20
# A model or a document must not be able to send commands to the terminal.
CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


class InputError(ValueError):
    """Says what is wrong with the user's input, and how to mend it."""


@dataclass
class App:
    model: ChatModel
    saver: SqliteSaver
    prompt_tokens: int

    def prompt(self, instructions: str, **parts: Any) -> list[BaseMessage]:
        """Messages within the budget. Call it in a node: it tells the user what was left out."""
        prompt = assemble(self.prompt_tokens, instructions=instructions, **parts)
        if prompt.omitted:
            tokens = sum(omission.tokens for omission in prompt.omitted)
            note(f"{tokens:,} tokens did not fit the prompt; see --prompt-tokens")
        return prompt.messages

    def write(self, instructions: str, **parts: Any) -> AIMessage:
        reply = self.model.invoke(self.prompt(instructions, **parts))
        if is_cut_off(reply):
            note("the reply was cut off; see --reply-tokens")
        return reply


def is_cut_off(reply: BaseMessage) -> bool:
    return reply.response_metadata.get("finish_reason") == "length"


def positive(text: str) -> int:
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def options(name: str, description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"python -m examples.{name}", description=description)
    add, default = parser.add_argument, "default: %(default)s"
    add("--db", type=Path, default=f"{name}.db", help=f"where runs are kept; {default}")
    add("--prompt-tokens", type=positive, default=24_000, help=f"a prompt's limit; {default}")
    add("--reply-tokens", type=positive, default=4_000, help=f"a reply's limit; {default}")
    return parser


@contextmanager
def started(args: argparse.Namespace) -> Iterator[App]:
    """The model in STEPWELL_MODEL and the database. Failures that a user can mend end in a line."""
    sys.stdout.reconfigure(errors="backslashreplace")  # Not every terminal can show Chinese.
    try:
        model = chat_model(max_tokens=args.reply_tokens)
        with SqliteSaver.from_conn_string(str(args.db)) as saver:
            yield App(model, saver, args.prompt_tokens)
    except BudgetError as error:
        sys.exit(f"error: {error} The budget is --prompt-tokens.")
    except BudgetExceededError as error:
        sys.exit(f"error: {error} To start anew, give another --db.")
    except LangChainException as error:
        said = CONTROL.sub("", str(error).partition("\n")[0])
        sys.exit(f"error: {said}\nFinished steps are kept. Run the same command to go on.")
    except (InputError, ModelConfigError, ConcurrencyError, StorageError, OSError) as error:
        sys.exit(f"error: {error}")
    except sqlite3.Error as error:
        sys.exit(f"error: the database says: {error}")
    except (EOFError, KeyboardInterrupt):
        say("\nStopped. Run the same command to go on from here.")


def read_text(path: Path, encoding: str = "utf-8-sig") -> str:
    if path.stat().st_size > MOST_BYTES:
        raise InputError(f"{path} is over {MOST_BYTES >> 20} MB. Give a part of it.")
    try:
        text = path.read_text(encoding)
    except (UnicodeError, LookupError):
        text = "\0"
    if "\0" in text or text.startswith(("%PDF", "{\\rtf")):
        raise InputError(
            f"{path} is not {encoding} text. Save it as plain text in UTF-8, or name its encoding, "
            "as in --encoding gb18030."
        )
    return text


def say(text: str = "", end: str = "\n") -> None:
    print(CONTROL.sub("", text), end=end, flush=True)


def note(text: str) -> None:
    """From a node, tell the user what is going on."""
    get_stream_writer()(text)


def ask(question: str) -> str:
    say(question)
    return input("> ").strip()


def confirm(question: str) -> bool | str:
    """True for a yes, and otherwise what the person said."""
    while not (said := ask(f"{question}\nType yes, or say why not.")):
        pass
    return said.casefold() in ("y", "yes", "是", "好", "同意") or said


def lines(label: str) -> Iterator[str]:
    """What the user types, until the input ends."""
    say(f"({label} Ctrl-D ends.)")
    try:
        while True:
            if line := input("> ").strip():
                yield line
    except EOFError:
        say()


def run(
    graph: CompiledStateGraph, given: Any, thread: str, answer: Callable[[Any], Any] = ask
) -> dict[str, Any]:
    """Run to the end, showing replies as they are written and putting questions to the user."""
    while True:
        show(graph.stream(given, thread, stream_mode=["messages", "custom"], subgraphs=True))
        state = graph.get_state(thread)
        if not state.interrupts:
            return state.values
        question = state.interrupts[0]
        given = Command(resume={question.id: answer(question.value)})


def show(stream: Iterator[Any]) -> None:
    writing = None  # The id of the reply whose line is still open.
    for _, mode, chunk in stream:
        if mode == "custom":
            say(f"\n[{chunk}]" if writing else f"[{chunk}]")
            writing = None
        elif isinstance(message := chunk[0], AIMessage) and message.text:
            say(("\n" if writing not in (None, message.id) else "") + message.text, end="")
            writing = message.id
    if writing:
        say()


def job(
    graph: CompiledStateGraph,
    given: dict[str, Any],
    answer: Callable[[Any], Any] = ask,
    of: Any = "",
) -> dict[str, Any]:
    """Run in a new thread, or finish the one that the same input, and `of`, left unfinished."""
    digest = hashlib.sha256(ascii((given, of)).encode()).hexdigest()[:12]
    for number in count(1):
        state = graph.get_state(thread := f"{graph.name}-{digest}-{number}")
        if state.next or state.created_at is None:
            break
    return run(graph, None if state.next else given, thread, answer)


def chat(
    graph: CompiledStateGraph, thread: str, label: str, answer: Callable[[Any], Any] = ask
) -> None:
    """Finish the turn that an earlier process left, then take the user's messages."""
    unfinished = [None] if graph.get_state(thread).next else []
    for given in chain(unfinished, ({"messages": [("user", line)]} for line in lines(label))):
        try:
            run(graph, given, thread, answer)
        except (BudgetError, ModelInvalidRequestError, ModelRefusalError) as error:
            # Trying this turn again would fail again, and must not block the conversation.
            say(f"[that message was not answered: {error}]")


def open_tables(path: Path, script: str) -> sqlite3.Connection:
    """An application's own database, which `script` fills when it is new."""
    database = sqlite3.connect(path)
    database.row_factory = sqlite3.Row
    (version,) = database.execute("PRAGMA user_version").fetchone()
    if version == 0:
        database.executescript(f"BEGIN IMMEDIATE; {script}; PRAGMA user_version = 1; COMMIT")
    elif version > 1:
        database.close()
        raise InputError(f"{path} has format {version}, and this program knows only format 1.")
    return database
