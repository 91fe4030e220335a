"""Fitting text to a model's context: search, token budgets, summaries and masking."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from stepwell.context.index import Index, Passage, select

if TYPE_CHECKING:
    from stepwell.context.assembler import BudgetError, Omission, Prompt, assemble
    from stepwell.context.masked_model import masked
    from stepwell.context.masking import mask, unmask
    from stepwell.context.summary import summarizer
    from stepwell.context.tokens import count_tokens

__all__ = [
    "BudgetError",
    "Index",
    "Omission",
    "Passage",
    "Prompt",
    "assemble",
    "count_tokens",
    "mask",
    "masked",
    "select",
    "summarizer",
    "unmask",
]

# These load LangChain, which is slow to import and which searching does not need.
_LAZY = dict.fromkeys(["BudgetError", "Omission", "Prompt", "assemble"], "assembler") | {
    "count_tokens": "tokens",
    "mask": "masking",
    "masked": "masked_model",
    "summarizer": "summary",
    "unmask": "masking",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _LAZY:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
