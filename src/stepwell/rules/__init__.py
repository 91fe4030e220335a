"""Routing rules that are data, and can change while the program runs."""

from stepwell.errors import RulesError
from stepwell.rules.router import Rules

__all__ = ["Rules", "RulesError"]
