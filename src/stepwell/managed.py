"""State fields that the engine fills in. They are never stored."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any


@dataclass(frozen=True)
class Managed:
    from_remaining_steps: Callable[[int], Any]


RemainingSteps = Annotated[int, Managed(int)]
"""How many steps the run may still take."""
IsLastStep = Annotated[bool, Managed(lambda remaining: remaining == 1)]
"""True in the last step that can end the run within its recursion limit."""
