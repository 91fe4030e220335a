"""The records of a journal.

A thread is one sequence of records, numbered from 1. Each belongs to a namespace: "" for the
top-level graph, and one for each subgraph call. Within a namespace, a checkpoint is followed by
notes about its tasks, and then by the next checkpoint. No record is ever changed.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from itertools import pairwise
from types import MappingProxyType
from typing import Annotated, Any, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Struct

from stepwell.errors import FormatVersionError, UnstorableValueError
from stepwell.journal.codec import Tree

FORMAT = 1
_Readable: TypeAlias = Annotated[int, msgspec.Meta(le=FORMAT)]
MAX_RECORD_BYTES = 500_000_000

# The books: what the engine keeps in a state beside its fields.
GIVEN, LEDGER = "__given__", "__added__"
"""What a subgraph was given by its parent, and what it has added, by field."""
UNDO, ENDING = "__undo__", "__ending__"
"""What there is to undo, and why it is being undone."""
SPENT, VERSION, EDITS = "__spent__", "__version__", "__edits__"
FORMER = "__former__"
"""In an imported thread, the present id of each question by the one that it had."""
BOOKS = frozenset({GIVEN, LEDGER, UNDO, ENDING, SPENT, VERSION, EDITS, FORMER})

NOTHING: Mapping[Any, Any] = MappingProxyType({})
"""A default that need not be made for each record."""
MASK = "***"
EXPIRED = {"$": "expired"}
"""Stands as the answer to a question whose deadline has passed."""


_Microseconds: TypeAlias = Annotated[int, msgspec.Meta(ge=-(10**16), le=10**17)]
"""Since 1970, and within the years that a `datetime` has."""
Deadline: TypeAlias = Annotated[float, msgspec.Meta(ge=-62_135_596_800, le=253_402_300_799)]
"""In seconds since 1970: from the year 1 to the year 9999."""


class _Part(Struct, omit_defaults=True, gc=False):
    pass


class Written(_Part, array_like=True):
    """What a task wrote to a field, told by reference to the stored state where that is shorter."""

    field: str
    form: Literal["value", "state", "tail", "changes"]
    data: Tree = None
    overwrite: bool = False


class Planned(_Part):
    """A task of the next step. One that has only a node is stored as that node's name."""

    node: str
    arg: Tree = UNSET
    shared: Sequence[str] = ()
    """Keys of `arg` whose values are those of the state."""
    timeout: Tree = None
    id: str = ""
    """Set if the task was first planned at another checkpoint."""
    first_name: str = ""
    """Set if its node has been renamed since."""


Target: TypeAlias = str | Planned


class Result(_Part):
    task: int
    writes: list[Written | str] = []
    """A field's name alone says that the state has what was written."""
    whole: Sequence[Written | str] = ()
    """What it returned for the fields of which `writes` has only the new part."""
    edits: Sequence[Written | str] = ()
    goto: Sequence[Target] = ()
    routes: Sequence[Target] | None = ()
    """None if the node finished but its routers did not."""
    parent: Sequence[Tree] = ()
    handled: bool = False
    pauses: bool = False
    marks: Mapping[str, list[Tree]] = NOTHING


class Question(_Part):
    id: str
    value: Tree
    schema: Tree = None
    due: Deadline | None = None


class _Record(_Part, tag_field="type", tag=str.lower):
    v: _Readable


class Checkpoint(_Record):
    step: int
    at: _Microseconds
    """Microseconds since 1970."""
    id: str = ""
    parent: str = ""
    base: int = 0
    """The record where folding starts: the nearest ancestor that holds the whole state."""
    source: Literal["input", "loop", "update", "fork", "migration"] = "loop"
    nodes: list[str] = []
    changes: list[Any] = []
    next: list[Target] = []
    routes: dict[str, list[str]] = {}
    """Where each node's routers sent the run."""
    joins: Mapping[str, list[str]] = NOTHING
    deferred: Sequence[str] = ()
    results: list[Result] = []
    """Of the parent's tasks, if no note has them."""
    skips: Sequence[int] = ()
    """After a fork, the two records between which everything belongs to another branch."""
    above: Sequence[tuple[str, str]] = ()
    """`parents`, as `shortened` gives it."""
    caller: str = ""
    """In a subgraph, the call that this run of it belongs to."""
    metadata: dict[str, Tree] = {}
    actor: str | None = None
    began: _Microseconds = 0
    """When its step began, if that was not when its parent was made."""
    marks: Mapping[str, list[Tree]] = NOTHING
    """What its step's tasks noted for the audit trail."""
    secret: Sequence[str] = ()
    """The fields that no tool may show."""
    shape: str = ""
    """The key of its graph's shape. Only the first checkpoint of a run has it."""
    follows: int = 0
    """If its parent changed nothing, as before each input, the nearest ancestor that did."""

    @property
    def parents(self) -> dict[str, str]:
        """In a subgraph, the checkpoint of each graph above it, by namespace."""
        found, ns = {}, ""
        for part, checkpoint in self.above:
            ns = ns + part if part.startswith("|") else part
            found[ns] = checkpoint
        return found


def shortened(parents: Mapping[str, str]) -> list[tuple[str, str]]:
    """A namespace that goes on from the one before is given from its "|" on."""
    return [
        (ns[len(before) :] if before and ns.startswith(f"{before}|") else ns, parents[ns])
        for before, ns in pairwise(["", *parents])
    ]


class Finished(_Record):
    result: Result
    at: _Microseconds = 0


class Failed(_Record):
    task: int
    error: str
    cls: str
    args: Tree
    handling: bool = False
    """The node's error handler has taken over."""
    keeps_result: bool = False


class Asked(_Record):
    task: int
    questions: list[Question]


class Called(_Record):
    """A `@task` or a tool call has returned."""

    task: int
    key: str
    value: Tree


class Answered(_Record):
    answers: dict[str, Tree]
    at: _Microseconds
    actor: str | None = None
    is_carried: bool = False
    """It repeats answers that were given at an earlier checkpoint."""


class Booked(_Record):
    """A book has changed in the middle of a step."""

    book: str
    value: Tree
    appends: bool = False


class Reopened(_Record):
    """An answer was rejected by its question's schema."""

    question: str


class Steered(_Record):
    """A run was resumed with `Command(update=..., goto=...)`."""

    edits: list[Written | str]
    goto: list[Target]
    actor: str | None = None


Note: TypeAlias = Finished | Failed | Asked | Called | Answered | Reopened | Steered | Booked
Record: TypeAlias = Checkpoint | Note


class Link(Struct, gc=False):
    """As much of a checkpoint as folding needs. It is twice as quick to decode."""

    v: _Readable
    base: int
    parent: str = ""
    follows: int = 0
    changes: list[Any] = []


class _Versioned(Struct):
    v: int


encode = msgspec.json.Encoder().encode
decode_whole: Callable[[bytes], Any] = msgspec.json.Decoder(Record).decode
decode_link: Callable[[bytes], Any] = msgspec.json.Decoder(Link).decode


def too_large(record: Record, size: int) -> UnstorableValueError:
    changes = record.changes if isinstance(record, Checkpoint) else []
    largest = max(changes, key=lambda change: len(encode(change)), default=None)
    return UnstorableValueError(
        f"Cannot store {size:,} bytes in one step"
        + (f", most of them in the field {largest[1][0]!r}" if largest else "")
        + f": the limit is {MAX_RECORD_BYTES:,}. Keep large data in files, and store paths."
    )


def decode(body: bytes) -> Any:
    """Raises `msgspec.DecodeError` if `body` is no record."""
    try:
        return decode_whole(body)
    except msgspec.ValidationError:
        check_format(msgspec.json.decode(body, type=_Versioned).v)
        raise


def check_format(version: int) -> None:
    if version > FORMAT:
        raise FormatVersionError(
            f"This store is in format {version}, and this Stepwell reads formats up to {FORMAT}. "
            "Upgrade Stepwell."
        )


def checkpoint_id(seq: int, nonce: str) -> str:
    """Ids have the shape of a UUID, and sort in the order in which they were written."""
    return f"{seq.to_bytes(4).hex()}-0000-0000-{nonce}"


def seq_of(checkpoint: str) -> int:
    """The record that a checkpoint id names, or 0 if it cannot be one."""
    try:
        return int(checkpoint[:8], 16)
    except ValueError:
        return 0


def task_id(checkpoint: str, index: int) -> str:
    return f"{checkpoint[:9]}{(index + 1) >> 16:04x}-{(index + 1) & 0xFFFF:04x}{checkpoint[18:]}"
