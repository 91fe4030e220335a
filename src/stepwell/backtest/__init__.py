"""Replaying stored threads with some nodes or rules replaced, to see what would have differed."""

from stepwell.backtest.driver import BacktestOptions, abacktest, backtest, load_export
from stepwell.backtest.report import Backtest, Decision, FieldDifference, Reuse

__all__ = [
    "Backtest",
    "BacktestOptions",
    "Decision",
    "FieldDifference",
    "Reuse",
    "abacktest",
    "backtest",
    "load_export",
]
