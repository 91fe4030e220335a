"""Controls on a run: secrets, budgets, undo, upgrades, and graphs that change as they run."""

from stepwell.controls.budget import Budget
from stepwell.controls.edits import GraphEdit, edit_graph
from stepwell.controls.reasons import explain
from stepwell.controls.secrets import Secret

__all__ = ["Budget", "GraphEdit", "Secret", "edit_graph", "explain"]
