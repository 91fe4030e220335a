"""Dispatch by Temporal. Only ids pass through it; state stays in the journal."""
